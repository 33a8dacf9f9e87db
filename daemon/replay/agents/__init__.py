"""The agents that pgmedic is compared with. They answer from the same recording."""
