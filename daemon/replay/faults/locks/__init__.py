"""Sessions that wait for each other."""
