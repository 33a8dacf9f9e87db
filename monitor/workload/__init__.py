"""Sessions and statements, and where the time went."""
