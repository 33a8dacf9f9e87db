"""Reads SQL with PostgreSQL's own parser: to redact it, classify it and tell statements apart."""
