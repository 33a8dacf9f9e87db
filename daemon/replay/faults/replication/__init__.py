"""Standbys, replication slots and WAL archiving."""
