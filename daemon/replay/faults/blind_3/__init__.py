"""The third batch of blind faults, written without sight of how diagnosis works."""
