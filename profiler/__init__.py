"""Describes a problem: the anomaly description, the artifact graph, and what statements and plans read."""
