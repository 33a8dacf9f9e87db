"""Mutes and expected windows."""
