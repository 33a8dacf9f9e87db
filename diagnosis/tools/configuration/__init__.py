"""Settings and definitions, and what changed in them."""
