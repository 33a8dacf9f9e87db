"""Lends the read-only tools to agents that are not our own search."""
