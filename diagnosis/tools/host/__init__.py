"""The machine under the server."""
