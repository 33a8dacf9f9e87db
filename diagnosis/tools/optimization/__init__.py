"""Trials of what would make a plan better."""
