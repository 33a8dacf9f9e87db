"""WAL, and everything that reads it."""
