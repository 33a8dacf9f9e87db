"""Observes the server: connections, collectors, logs, history, alert rules and /metrics."""
