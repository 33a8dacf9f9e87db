"""What changed on the server."""
