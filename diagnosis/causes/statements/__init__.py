"""Costly statements and their plans."""
