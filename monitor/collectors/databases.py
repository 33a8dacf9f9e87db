"""Transactions, rows and blocks of the watched databases."""

from typing import NamedTuple

from monitor.collectors.base import Collector, Target
from monitor.collectors.deltas import Deltas
from monitor.db.reader import Query
from monitor.errors import BlindSpot
from monitor.signals import Metric, Reading


class DatabaseCounters(NamedTuple):
    database: str
    reset_at: str | None
    commits: int
    rollbacks: int
    rows_read: int
    rows_inserted: int
    rows_updated: int
    rows_deleted: int
    blocks_read: int
    temp_bytes: int
    deadlocks: int
    conflicts: int
    sessions: int


_QUERY = Query("database_counters", DatabaseCounters, is_shared=True)
_RATES = {
    "commits": Metric.COMMITS,
    "rollbacks": Metric.ROLLBACKS,
    "rows_read": Metric.ROWS_READ,
    "rows_inserted": Metric.ROWS_INSERTED,
    "rows_updated": Metric.ROWS_UPDATED,
    "rows_deleted": Metric.ROWS_DELETED,
    "blocks_read": Metric.BLOCKS_READ,
    "temp_bytes": Metric.TEMP_BYTES,
    "deadlocks": Metric.DEADLOCKS,
    "conflicts": Metric.RECOVERY_CONFLICTS,
    "sessions": Metric.NEW_SESSIONS,
}


class DatabaseCollector(Collector):
    name = "databases"
    metrics = tuple(_RATES.values())

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas: Deltas[DatabaseCounters] = Deltas(tuple(_RATES), key=lambda row: row.database)
        self._own = {"sessions": 0, "commits": 0}

    def collect(self, now: float) -> list[Reading] | None:
        is_counting = self.target.setting("track_counts", now) != "off"
        unseen = "Rows, blocks and deadlocks are not counted, since track_counts is off"
        self.blind_spots = [] if is_counting else [BlindSpot(unseen, "set track_counts = on.")]
        if not is_counting:
            return None
        with self.target.server.read() as reader:
            rows = [row for row in reader.rows(_QUERY) if self.target.config.watches(row.database)]
        epoch = (self.target.known_facts().started_at, max((row.reset_at or "" for row in rows), default=""))
        server, earlier = self.target.server, self._own
        self._own = {"sessions": server.sessions_begun, "commits": server.transactions_begun}
        if not (step := self._deltas.advance(now, rows, epoch)) or self._deltas.was_reset:
            return None
        seconds, moved = step
        counts = {name: sum(getattr(row, name) for row in moved) for name in _RATES}
        counts |= {name: max(0, counts[name] - (own - earlier[name])) for name, own in self._own.items()}
        return [Reading(metric, counts[name] / seconds) for name, metric in _RATES.items()]
