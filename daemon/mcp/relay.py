"""Connects standard input and output to the MCP server of a replay episode."""

import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from monitor.errors import UsageError

_CHUNK = 65536


def relay(path: Path) -> None:
    def send() -> None:
        with suppress(OSError):
            while said := os.read(sys.stdin.fileno(), _CHUNK):
                server.sendall(said)
            server.shutdown(socket.SHUT_WR)

    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(str(path))
        except OSError as error:
            raise UsageError(f"No episode is served at {path} ({error}): --attach is for replay's agents.") from None
        threading.Thread(target=send, daemon=True).start()
        with suppress(ConnectionError):
            while answer := server.recv(_CHUNK):
                sys.stdout.buffer.write(answer)
                sys.stdout.buffer.flush()
