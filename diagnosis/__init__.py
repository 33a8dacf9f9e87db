"""Explains: a tree search over the artifact graph, with tools, knowledge and causes."""
