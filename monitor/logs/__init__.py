"""Follows and parses the server's log."""
