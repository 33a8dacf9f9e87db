"""The processes on this host."""
