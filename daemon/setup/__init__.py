"""Writes the set-up files (init), and checks a set-up (doctor)."""
