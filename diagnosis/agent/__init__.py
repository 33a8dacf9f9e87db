"""Who chooses the moves, reflects and votes."""
