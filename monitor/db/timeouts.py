"""A connection with a client-side timeout, and the cap on connections, which timed-out ones still count against.

A frozen server enforces no timeout, and its kernel goes on acknowledging packets, so only our own clock can tell.
"""

import math
import os
import socket
import threading
import time
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

from monitor.errors import Frozen

Result = TypeVar("Result")

NO_ANSWER = "PostgreSQL has stopped answering on an open connection: check whether it, its disk or its host is frozen."


class Connection(psycopg.Connection[Any]):
    reply_timeout = math.inf
    """In seconds, for each answer."""
    unanswered: socket.socket | None = None
    """Once it has given up: a copy of its socket, which shows when the backend has gone."""

    def wait(self, gen: PQGen[Result], *args: Any, **options: Any) -> Result:
        return super().wait(self._within_timeout(gen), *args, **options)

    def _within_timeout(self, steps: PQGen[Result]) -> PQGen[Result]:
        deadline = time.monotonic() + self.reply_timeout
        try:
            awaited = next(steps)
            while (ready := (yield awaited)) or time.monotonic() < deadline:
                awaited = steps.send(ready)
        except StopIteration as end:
            result: Result = end.value
            return result
        self.unanswered = socket.socket(fileno=os.dup(self.fileno()))
        self.close()
        raise psycopg.OperationalError("no answer")


class ConnectionCap:
    """A hung backend keeps its slot after we disconnect, so it counts against the cap until it ends."""

    def __init__(self, most: int) -> None:
        self._free, self._lock = most, threading.Lock()
        self._unanswered: list[socket.socket] = []

    def take(self) -> None:
        with self._lock:
            for gone in list(filter(_has_ended, self._unanswered)):
                gone.close()
                self._unanswered.remove(gone)
            if self._free <= len(self._unanswered):
                raise Frozen(NO_ANSWER)
            self._free -= 1

    def give_back(self, connection: Connection | None) -> None:
        if connection:
            connection.close()
        with self._lock:
            self._free += 1
            self._unanswered += [connection.unanswered] if connection and connection.unanswered else []

    def close(self) -> None:
        with self._lock:
            while self._unanswered:
                self._unanswered.pop().close()


def _has_ended(connection: socket.socket) -> bool:
    try:
        while connection.recv(2**16, socket.MSG_DONTWAIT):
            pass
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
