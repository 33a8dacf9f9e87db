"""Serves the app with waitress, on a thread."""

import errno
import socket
import threading
import time
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import BaseWSGIServer, create_server

from monitor.alerting.alerts import MAX_BODY_BYTES
from monitor.errors import UsageError
from webhook.config import ServerConfig

THREADS = 8
DRAIN_SECONDS, IDLE_SECONDS = 5, 2
SMALL_ANSWER_BYTES = 2**16


class _Channel(HTTPChannel):
    def writable(self) -> bool:
        """Waitress' loop spins while a worker sends an answer, and so keeps the interpreter from that very worker."""
        is_left_to_worker = bool(self.requests) and self.total_outbufs_len < SMALL_ANSWER_BYTES and not self.will_close
        return not is_left_to_worker and bool(super().writable())


def listen(config: ServerConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        return socket.create_server((config.host, config.port), family=family, backlog=1024)
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else "is not this user's or this host's to take"
        raise UsageError(
            f"The address {config.listen} {problem}: choose another with --listen, or with listen under [server]."
        ) from None


def local_address(listener: socket.socket) -> tuple[str, int]:
    """How this host reaches it."""
    host, port = listener.getsockname()[:2]
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port


class WebServer:
    def __init__(self, listener: socket.socket) -> None:
        self._socket = listener
        self._channels: dict[int, Any] = {}
        self._server: Any = None
        self._thread: threading.Thread | None = None

    @property
    def url(self) -> str:
        host, port = local_address(self._socket)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def start(self, app: Flask) -> None:
        # Waitress' own limit is only a backstop. Below it, the app can say what is wrong.
        server = create_server(
            app,
            self._channels,
            sockets=[self._socket],
            threads=THREADS,
            max_request_body_size=8 * MAX_BODY_BYTES,
            asyncore_loop_timeout=30,
        )
        assert isinstance(server, BaseWSGIServer)
        server.channel_class = _Channel
        self._server, self._thread = server, threading.Thread(target=server.run, name="webhook", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def stop(self) -> None:
        if self._thread and self._thread.is_alive():
            self._drain()
            self._server.task_dispatcher.shutdown()
            # The sockets belong to the loop's thread, which ends once they are all closed.
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join(timeout=5)
        self._socket.close()

    def _drain(self) -> None:
        """Answers those who have connected, since Grafana does not try again."""
        has_stopped_accepting = threading.Event()

        def stop_accepting() -> None:
            self._server.accepting = False
            has_stopped_accepting.set()

        def is_busy(channel: Any) -> bool:
            is_recent = time.time() - channel.last_activity < IDLE_SECONDS
            return bool(channel.request or channel.requests or channel.total_outbufs_len or is_recent)

        self._server.trigger.pull_trigger(stop_accepting)
        has_stopped_accepting.wait(DRAIN_SECONDS)
        deadline = time.monotonic() + DRAIN_SECONDS
        while time.monotonic() < deadline and any(map(is_busy, list(self._server.active_channels.values()))):
            time.sleep(0.02)
