"""Plays a task against the real service and the other agents, and scores their answers."""
