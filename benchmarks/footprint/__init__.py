"""What pgmedic costs its host and its server."""
