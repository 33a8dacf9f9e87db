"""Suspected faults in data, and how to try a correction without writing anything."""
