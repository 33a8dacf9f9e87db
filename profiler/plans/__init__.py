"""How a statement reads its tables, and which index would help it."""
