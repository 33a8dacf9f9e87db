"""Bounded samples of a table's rows."""
