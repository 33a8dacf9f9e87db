"""The reasoner that lets a language model lead the search."""
