"""Failing statements, and a server that is down."""
