"""The artifact graph."""
