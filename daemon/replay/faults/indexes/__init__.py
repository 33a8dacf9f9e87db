"""Missing, invalid and redundant indexes."""
