"""Asking a language model: any OpenAI-compatible endpoint, within budgets, and on the record."""
