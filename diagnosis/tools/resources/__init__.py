"""Connections, settings, memory, CPU and disk."""
