"""Listens: alert intake and the JSON API."""
