"""Scans and writes of every table and index, in each watched database."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import PerDatabaseCollector, Target
from monitor.collectors.deltas import Stopwatch
from monitor.collectors.horizon import HORIZON
from monitor.collectors.index_use import read_index_use, record_unscanned
from monitor.collectors.progress import PROGRESS
from monitor.collectors.relation_totals import RelationTotals
from monitor.db.reader import Query, Reader, as_array
from monitor.errors import BlindSpot, TrackingDisabled
from monitor.history.store import SETTINGS, Stream
from monitor.signals import Metric, Reading, readings_for
from monitor.workload.throttle import Throttle

RELATIONS_KEPT = 200
NOTABLE_DEAD_ROWS, NOTABLE_DEAD_SHARE = 10_000, 0.2
"""Autovacuum's own default comes at a fifth."""
STUCK_DEAD_SHARE = 0.3
MANY_UNUSED_INDEXES = 3
NOTABLE_ENTRIES_PER_SECOND = 3000
RECORD_UNSCANNED_SECONDS = 3600
MISSED_ROUNDS, LEAST_PATIENCE_SECONDS = 3, 15
"""Autovacuum comes to each database once in a naptime. It is overdue on a table that it has missed this often."""


class TableCounters(NamedTuple):
    name: str
    oid: int
    sequential_scans: int
    sequential_rows: int
    index_scans: int
    inserted: int
    updated: int
    deleted: int
    dead_rows: int
    unanalyzed_rows: int
    hot_updated: int
    live_rows: int
    vacuumed_at: float | None
    options: list[str]
    pages: int | None = None
    """As of its last VACUUM or ANALYZE."""
    hypertable: str | None = None
    """For a chunk."""

    @property
    def dead_share(self) -> float:
        return self.dead_rows / max(1, self.dead_rows + self.live_rows)

    def artifact(self, database: str) -> Artifact:
        return Artifact(ArtifactType.TABLE, self.hypertable or self.name, database)


class IndexCounters(NamedTuple):
    name: str
    oid: int
    scans: int
    rows_read: int
    table_oid: int
    is_unique: bool
    shape: int | None = None
    """The same for exact copies. None while it is invalid."""
    rows_fetched: int | None = None
    """The live rows behind the entries that plain index scans read."""


@dataclass(frozen=True)
class RelationSlice:
    """The busiest relations of one database. Dead and unanalysed rows are levels; the rest are deltas."""

    database: str
    seconds: float
    tables: tuple[TableCounters, ...]
    indexes: tuple[IndexCounters, ...]


@dataclass(frozen=True)
class DueSince:
    """A table with many dead rows, which is past its autovacuum threshold."""

    database: str
    oid: int
    vacuumed_at: float | None
    since: float


class _Touches(NamedTuple):
    marks: bytes
    is_counting: bool


RELATIONS = Stream("relations", RelationSlice)
DUE_TABLES = Stream("due_tables", list[DueSince])
_TOUCHES_QUERY = Query("relation_touches", _Touches)
_TABLES_QUERY = Query("table_counters", TableCounters)
_INDEXES_QUERY = Query("index_counters", IndexCounters)
_INDEX_LEVELS = ("table_oid", "is_unique", "shape")
_OID_BITS = 2**32 - 1
_FALSE = ("off", "false", "no", "0", "f", "n")
TABLE_COUNTERS = (
    "sequential_scans",
    "sequential_rows",
    "index_scans",
    "inserted",
    "updated",
    "deleted",
    "hot_updated",
)


class _Step(NamedTuple):
    tables: list[TableCounters]
    """Those that were read, which include all with many dead rows."""
    busy: list[TableCounters]
    scanned: list[IndexCounters]
    """Both with deltas."""


class _DatabaseDeltas:
    def __init__(self) -> None:
        self.tables = RelationTotals[TableCounters](TABLE_COUNTERS, ("dead_rows", "unanalyzed_rows"))
        self.indexes = RelationTotals[IndexCounters](("scans", "rows_read", "rows_fetched"), _INDEX_LEVELS)
        self.stopwatch = Stopwatch()
        self.unscanned_recorded_at = -math.inf
        self.due: dict[tuple[int, float | None], DueSince] = {}
        self.blind_spots: list[BlindSpot] = []
        self._marks = np.empty(0, np.int64)

    def read(self, reader: Reader) -> _Step:
        """Only those that somebody has touched."""
        (touches,) = reader.rows(_TOUCHES_QUERY)
        if not touches.is_counting:
            raise TrackingDisabled("track_counts")
        marks = np.frombuffer(touches.marks, ">i8").astype(np.int64)
        touched = set((np.setxor1d(marks, self._marks, assume_unique=True) & _OID_BITS).tolist())
        indexes = reader.rows(_INDEXES_QUERY, oids=as_array(touched))
        # TRUNCATE and ALTER TABLE fetch no block.
        dirty = self.tables["oid"][self.tables["dead_rows"] >= NOTABLE_DEAD_ROWS].tolist()
        touched.update(dirty, (index.table_oid for index in indexes))
        tables = reader.rows(_TABLES_QUERY, oids=as_array(touched))
        self._marks = marks
        return _Step(tables, self.tables.advance(tables, touched), self.indexes.advance(indexes, touched))

    def valid_indexes_of(self, tables: list[int]) -> list[IndexCounters]:
        """With their totals, and no names."""
        wanted = np.isin(self.indexes["table_oid"], tables) & (self.indexes["shape"] != 0)
        columns = (self.indexes[name][wanted].tolist() for name in ("oid", "scans", "rows_read", *_INDEX_LEVELS))
        return [IndexCounters("", *row) for row in zip(*columns, strict=True)]


def is_autovacuum_off(own: dict[str, str]) -> bool:
    """`own` has the server's settings, and over them a table's options."""
    return own.get("autovacuum") == "off" or own.get("autovacuum_enabled", "on").lower() in _FALSE


def is_left_by_autovacuum(
    options: list[str], live_rows: float, changed_rows: float, settings: dict[str, str], task: str = "vacuum"
) -> bool:
    """It is switched off for the table, or its threshold is still ahead. `task` may also be `analyze`."""
    own = settings | dict(option.split("=", 1) for option in options)
    threshold = own.get(f"autovacuum_{task}_threshold", 50)
    factor = own.get(f"autovacuum_{task}_scale_factor", 0.2 if task == "vacuum" else 0.1)
    return is_autovacuum_off(own) or changed_rows < float(threshold) + float(factor) * live_rows


def naptime_of(settings: dict[str, str]) -> float:
    return float(settings.get("autovacuum_naptime", 60))


def patience_of(settings: dict[str, str]) -> float:
    """The seconds for which a table may be due before autovacuum counts as overdue on it."""
    return max(MISSED_ROUNDS * naptime_of(settings), LEAST_PATIENCE_SECONDS)


class RelationCollector(PerDatabaseCollector):
    name = "tables"
    core_share = 0.002
    metrics = (
        Metric.SEQUENTIAL_ROWS,
        Metric.INDEX_SCANS,
        Metric.DEAD_ROWS,
        Metric.UNANALYZED_ROWS,
        Metric.DEAD_SHARE,
        Metric.STUCK_DEAD_ROWS,
        Metric.UNUSED_INDEX_WRITES,
    )

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas: dict[str, _DatabaseDeltas] = {}

    def collect(self, now: float, *, is_due: bool = False) -> list[Reading]:
        self._deltas = {name: self._deltas.get(name) or _DatabaseDeltas() for name in self.target.databases()}
        readings = super().collect(now, is_due=is_due)
        self.blind_spots = [*self.blind_spots, *(spot for own in self._deltas.values() for spot in own.blind_spots)]
        return readings

    def read(self, database: str, now: float) -> list[Reading]:
        own = self._deltas[database]
        with self.target.server.read(database) as reader:
            tables, busy, scanned = own.read(reader)
            seconds = own.stopwatch.lap(now, self.target.known_facts().started_at)
            if abs(now - own.unscanned_recorded_at) >= RECORD_UNSCANNED_SECONDS:
                record_unscanned(reader, self.target, database, now)
                own.unscanned_recorded_at = now
        readings = [
            Reading(Metric.DEAD_ROWS, int(own.tables["dead_rows"].sum())),
            Reading(Metric.UNANALYZED_ROWS, int(own.tables["unanalyzed_rows"].sum())),
        ]
        if seconds is None:
            return readings + self._dead_rows(database, tables, set(), now)
        busy.sort(key=lambda table: -sum(getattr(table, name) for name in TABLE_COUNTERS))
        scanned.sort(key=lambda index: -index.scans - index.rows_read)
        if busy or scanned:
            busiest = RelationSlice(database, seconds, tuple(busy[:RELATIONS_KEPT]), tuple(scanned[:RELATIONS_KEPT]))
            self.target.history.append(RELATIONS, now, busiest)
        in_use = {table.oid for table in busy}
        return [
            *readings,
            Reading(Metric.SEQUENTIAL_ROWS, sum(table.sequential_rows for table in busy) / seconds),
            Reading(Metric.INDEX_SCANS, sum(index.scans for index in scanned) / seconds),
            *readings_for(Metric.UNUSED_INDEX_WRITES, self._wasted_entries(database, busy, seconds)),
            *self._dead_rows(database, tables, in_use, now),
        ]

    def _wasted_entries(self, database: str, busy: list[TableCounters], seconds: float) -> dict[Artifact, float]:
        """Entries written per second to indexes that are known to be unused or duplicate."""
        rates = {table.oid: (table.inserted + table.updated - table.hot_updated) / seconds for table in busy}
        shapes: dict[int, dict[int | None, list[IndexCounters]]] = defaultdict(lambda: defaultdict(list))
        for index in self._deltas[database].valid_indexes_of([oid for oid, rate in rates.items() if rate]):
            shapes[index.table_oid][index.shape].append(index)
        wasted, use, unseen = {}, None, []
        for table in (table for table in busy if table.oid in shapes):
            groups, rate = shapes[table.oid].values(), rates[table.oid]
            copies = sum(min(len(group) - 1, sum(not index.is_unique for index in group)) for group in groups)
            unscanned = [group for group in groups if not any(index.scans or index.is_unique for index in group)]
            if copies + len(unscanned) < MANY_UNUSED_INDEXES:
                continue
            if unscanned and use is None:
                with self.target.server.read(database) as reader:
                    use = read_index_use(reader, self.target, database)
            unused = sum(any(one.oid in use.long_unscanned for one in group) for group in unscanned) if use else 0
            if copies + unused >= MANY_UNUSED_INDEXES:
                wasted[table.artifact(database)] = (copies + unused) * rate
            elif use and (len(unscanned) - unused) * rate >= NOTABLE_ENTRIES_PER_SECOND:
                doubt = f"Whether {table.name} needs all its indexes is unknown, since {use.doubt}"
                unseen.append(BlindSpot(doubt, "compare a week of idx_scan on the primary and on each standby."))
        self._deltas[database].blind_spots = unseen[:1]
        return wasted

    def _dead_rows(self, database: str, tables: list[TableCounters], in_use: set[int], now: float) -> list[Reading]:
        history = self.target.history
        dirty = [t for t in tables if t.dead_rows >= NOTABLE_DEAD_ROWS and t.dead_share >= NOTABLE_DEAD_SHARE]
        dirty = sorted(dirty, key=lambda table: -table.dead_rows)[:RELATIONS_KEPT]
        settings, (_, holders) = history.versions(SETTINGS, now) if dirty else {}, history.latest(HORIZON) or (0, [])
        held_since = [one.since for one in holders if one.holds_rows_of(database) and not one.is_routine_feedback(now)]

        starved = self._starved(database, dirty, settings, now)

        def is_stuck(table: TableCounters) -> bool:
            vacuum_did_not_help = (table.vacuumed_at or 0) > min(held_since, default=math.inf)
            is_left = is_left_by_autovacuum(table.options, table.live_rows, table.dead_rows, settings)
            is_growing_worse = table.oid in in_use and (is_left or bool(held_since))
            return table.dead_share >= STUCK_DEAD_SHARE and (
                vacuum_did_not_help or is_growing_worse or table.oid in starved
            )

        return [
            *readings_for(Metric.DEAD_SHARE, {table.artifact(database): table.dead_share for table in dirty}),
            *readings_for(Metric.STUCK_DEAD_ROWS, {t.artifact(database): t.dead_rows for t in dirty if is_stuck(t)}),
        ]

    def _starved(self, database: str, dirty: list[TableCounters], settings: dict[str, str], now: float) -> set[int]:
        """Those that have waited several rounds for autovacuum, whatever the reason, or whose worker crawls."""
        own, history = self._deltas[database], self.target.history
        # Autovacuum cannot read a temporary table.
        tables = [table for table in dirty if not table.name.startswith("pg_temp_")]
        due = {
            (table.oid, table.vacuumed_at): table
            for table in tables
            if not is_left_by_autovacuum(table.options, table.live_rows, table.dead_rows, settings)
        }
        own.due = {key: own.due.get(key) or DueSince(database, *key, now) for key in due}
        if not due:
            return set()
        history.append(DUE_TABLES, now, list(own.due.values()))
        _, work = history.latest(PROGRESS) or (0, [])
        vacuums, starved = {one.oid: one for one in work if (one.database, one.command) == (database, "VACUUM")}, set()
        for key, table in due.items():
            vacuum = vacuums.get(table.oid)
            is_overdue = now - own.due[key].since - (vacuum.seconds if vacuum else 0) >= patience_of(settings)
            throttle = Throttle.of(table.options, settings)
            if is_overdue or (
                vacuum and vacuum.is_autovacuum and throttle.makes_crawl(vacuum.seconds, vacuum.seconds_left)
            ):
                starved.add(table.oid)
        return starved
