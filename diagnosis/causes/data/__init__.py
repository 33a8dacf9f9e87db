"""Wrong data."""
