"""An incident's life, from its first alert to its end."""
