"""Adds the episodes up, and writes them out."""
