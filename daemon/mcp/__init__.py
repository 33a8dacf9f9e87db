"""Offers the read-only tools to external agents."""
