"""Failing statements and outages."""
