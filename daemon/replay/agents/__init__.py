"""Other agents, which answer from the same recording as pgmedic."""
