"""Sees: connections, collectors, logs, history, alert rules and /metrics."""
