"""Which of a pooler's databases lead to the target. One PgBouncer often serves several servers."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from monitor.addresses import host_of
from monitor.collectors.base import Target
from monitor.config import is_loopback
from monitor.db.dsn import address_of, database_of
from monitor.db.reader import Query, as_array
from monitor.errors import CannotSee
from monitor.pooler.console import DATABASE, Row, number, servers_in

RECHECK_SECONDS = 60
"""After a failover, the same host name leads to another server."""
SERVERS_COMPARED = 20
ZONE_STEP_SECONDS, CLOCK_SKEW_SECONDS = 900, 5
"""The console gives times in its host's zone, and all zones differ by multiples of a quarter of an hour."""

Route = tuple[str, str]
"""A host, as the pooler names it, and a port."""


class _Backend(NamedTuple):
    pid: int
    role: str | None
    client_port: int | None
    started_at: float | None


_BACKENDS_QUERY = Query("pooled_backends", _Backend, is_shared=True)


def _place(host: str, port: str, here: str) -> Route:
    """`here` is the host on which that address is used."""
    is_local = host in ("", "local") or host.startswith(("/", "@")) or is_loopback(host)
    return here if is_local else host.lower(), port


def _place_of(address: str) -> Route:
    return _place(host_of(address), address.rpartition(":")[2], "")


class Routes:
    def __init__(self, target: Target, console_address: str) -> None:
        self._target, self._pooler = target, _place_of(console_address)
        self._proved: dict[Route, bool] = {}
        self._checked_at: dict[Route, float] = {}

    @property
    def is_pooler_local(self) -> bool:
        return not self._pooler[0]

    def sort(self, databases: list[Row], pools: list[Row], servers: Callable[[], list[Row]]) -> dict[str, bool | None]:
        """By the pooler's name for each database: whether it leads to the target, or None if that cannot be told."""
        routes = {
            row["name"]: _place(row["host"], row["port"], self._pooler[0])
            for row in databases
            if row["name"] != DATABASE
        }
        dsn = self._target.config.dsn
        own = _place_of(address_of(dsn))
        if own == self._pooler:  # The DSN goes through this very pooler.
            own = routes.get(database_of(dsn), own)
        connected = {row["database"] for row in pools if servers_in(row)}
        for route in {routes[name] for name in connected & routes.keys()} - {own}:
            if time.monotonic() - self._checked_at.get(route, -math.inf) >= RECHECK_SECONDS:
                self._check(route, [row for row in servers() if routes.get(row["database"]) == route])
        # The user has said that this pooler is the target's, so its only server is, until a backend disproves that.
        unproved = True if len(set(routes.values())) == 1 else False if own in routes.values() else None
        return {name: route == own or self._proved.get(route, unproved) for name, route in routes.items()}

    def _check(self, route: Route, servers: list[Row]) -> None:
        """Looks for its server connections among the target's backends. Without an answer, the last one stands."""
        facts = self._target.facts
        by_pid = {number(row, "remote_pid"): row for row in servers[:SERVERS_COMPARED] if row["state"] != "new"}
        if by_pid and facts and facts.can_monitor and self._target.server.is_connected:
            self._checked_at[route] = time.monotonic()
            with suppress(CannotSee), self._target.server.read() as reader:
                backends = reader.rows(_BACKENDS_QUERY, pids=as_array(by_pid))
                self._proved[route] = any(_is_same(by_pid[backend.pid], backend) for backend in backends)


def _is_same(server: Row, backend: _Backend) -> bool:
    """A pid alone proves nothing, least of all in containers. NAT changes the port, and a Unix socket has none."""
    if backend.role != server["user"] or backend.started_at is None:
        return False
    connected_at = datetime.fromisoformat(server["connect_time"][:19]).replace(tzinfo=UTC).timestamp()
    apart = abs(math.remainder(connected_at - backend.started_at, ZONE_STEP_SECONDS))
    return backend.client_port == number(server, "local_port") or apart <= CLOCK_SKEW_SECONDS
