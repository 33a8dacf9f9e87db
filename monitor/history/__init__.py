"""What the collectors recorded, in SQLite."""
