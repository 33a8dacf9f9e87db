"""Slow or heavy statements."""
