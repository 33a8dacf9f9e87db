"""Diagnostic knowledge as data: its retrieval, the experts, and learning it from documents."""
