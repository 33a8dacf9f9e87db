"""Dead rows and freezing."""
