"""The client for an OpenAI-compatible endpoint. It enforces the budgets and records every request."""
