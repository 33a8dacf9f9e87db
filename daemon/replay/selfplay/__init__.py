"""A generator proposes faults, the agents solve them, and both are rated."""
