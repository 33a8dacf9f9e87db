"""Ranks tools by how well their descriptions match the current step of a diagnosis."""
