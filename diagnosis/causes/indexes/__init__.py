"""Indexes that are missing, broken or too costly."""
