"""The server's identity, its databases, the role's grants, and whether it runs on this host."""

import math
from contextlib import suppress
from dataclasses import dataclass

import psutil

from monitor.collectors.base import Collector
from monitor.db.facts import ServerFacts, read_facts
from monitor.db.reader import Query
from monitor.errors import BlindSpot
from monitor.host.contained import processes_known_as

OLDEST_VERSION = 140000
START_TOLERANCE_SECONDS = 3
"""The kernel dates a process from the boot time, which it knows to the second."""


@dataclass(frozen=True)
class _Backend:
    pid: int
    started_at: float
    client_port: int | None


_BACKEND_QUERY = Query("own_backend", _Backend)


class ServerCollector(Collector):
    name = "server"
    _whole_at = -math.inf
    _searched_for: tuple[float | None, bool] | None = None

    def collect_due(self, now: float) -> None:
        if abs(now - self._whole_at) < self.target.intervals.catalog_interval:
            self._read(self.target.facts)
        else:
            self.collect(now)

    def collect(self, now: float) -> None:
        self._read(None)
        self._whole_at = now

    def _read(self, recent: ServerFacts | None) -> None:
        with self.target.server.read() as reader:
            facts = read_facts(reader, self.try_rows, recent)
            backends = self.try_rows(reader, _BACKEND_QUERY, "Whether the server runs on this host")
        self.target.postmaster_pid = _local_postmaster(backends[0]) if backends else None
        # A container keeps its postmaster for as long as the server runs, so the host is searched only once.
        if backends and self._searched_for != (facts.started_at, is_local := bool(self.target.postmaster_pid)):
            self._searched_for = facts.started_at, is_local
            self.target.contained_pid = None if is_local else _contained_postmaster(backends[0])
        self.target.facts = facts
        self.blind_spots = self._gaps(facts)

    def _gaps(self, facts: ServerFacts) -> list[BlindSpot]:
        gaps = []
        if facts.version_number < OLDEST_VERSION:
            gaps.append(BlindSpot(f"PostgreSQL {facts.version} is too old to be watched", "upgrade to 14 or later."))
        if not facts.can_monitor:
            gaps.append(
                BlindSpot("Other roles' sessions and statements are hidden", f"GRANT pg_monitor TO {facts.role};")
            )
        if not facts.can_read_data:
            gaps.append(
                BlindSpot(
                    "Statements cannot be planned, and data checks cannot run",
                    f"GRANT pg_read_all_data TO {facts.role};",
                )
            )
        for name in self.target.closed_databases():
            fix = f"grant {facts.role} CONNECT on it, or list it in exclude_databases."
            gaps.append(BlindSpot(f"The watching role cannot connect to database {name}", fix))
        return gaps


def _local_postmaster(backend: _Backend) -> int | None:
    """A loopback address proves nothing (tunnels, containers), and a remote pid can match a local process by chance."""
    try:
        process = psutil.Process(backend.pid)
        title = " ".join(process.cmdline())
        began_together = abs(process.create_time() - backend.started_at) <= START_TOLERANCE_SECONDS
        is_ours = title.startswith("postgres") and (began_together or f"({backend.client_port})" in title)
        return process.ppid() if is_ours else None
    except psutil.Error:
        return None


def _contained_postmaster(backend: _Backend) -> int | None:
    """Containers that start together give out the same ids, so the client's port must fit too, and only one may."""
    client, found = f"({backend.client_port})" if (backend.client_port or -1) > 0 else "[local]", []
    for process in processes_known_as(backend.pid):
        with suppress(psutil.Error):
            began_together = abs(process.create_time() - backend.started_at) <= START_TOLERANCE_SECONDS
            found += [process.ppid()] if began_together and client in " ".join(process.cmdline()) else []
    return found[0] if len(found) == 1 else None
