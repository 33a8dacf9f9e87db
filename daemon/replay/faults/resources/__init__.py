"""Connections, memory, CPU, disk and settings."""
