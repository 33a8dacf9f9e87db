"""Turns documents into knowledge."""
