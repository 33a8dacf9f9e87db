"""Clients that keep a throwaway server busy."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import psycopg

Work = Callable[[psycopg.Connection[Any], random.Random], object]


class Load:
    """Each client does `work`, rests for `pause` seconds, and does it again. It outlives errors."""

    def __init__(self, dsn: str, work: Work, *, clients: int = 1, pause: float = 0.01, application: str = "") -> None:
        self._dsn, self._work, self._pause, self._application = dsn, work, pause, application
        self._stop = threading.Event()
        self._connections: dict[int, psycopg.Connection[Any]] = {}
        self._threads = [threading.Thread(target=self._run, args=[n], daemon=True) for n in range(clients)]
        self.latencies: list[float] = []
        self.errors: list[psycopg.Error] = []

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for client, thread in enumerate(self._threads):
            while thread.is_alive():
                with suppress(KeyError, psycopg.Error):
                    self._connections[client].cancel_safe(timeout=2)
                thread.join(0.2)

    def _run(self, client: int) -> None:
        chance = random.Random(client)
        while not self._stop.is_set():
            try:
                with psycopg.connect(self._dsn, autocommit=True, application_name=self._application) as connection:
                    self._connections[client] = connection
                    while not self._stop.wait(self._pause):
                        began = time.monotonic()
                        self._work(connection, chance)
                        self.latencies.append(time.monotonic() - began)
            except psycopg.Error as error:
                if not self._stop.wait(0.1):
                    self.errors.append(error)
