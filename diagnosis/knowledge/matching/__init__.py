"""Which tools fit a moment of a diagnosis, by their descriptions."""
