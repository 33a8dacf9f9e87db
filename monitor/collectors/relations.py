"""Scans and writes of every table and index, in each watched database."""

from collections import defaultdict
from dataclasses import dataclass

from monitor.collectors.base import Collector, Target
from monitor.collectors.deltas import Deltas
from monitor.connection import Query
from monitor.errors import BlindSpot, CannotSee
from monitor.history import Stream
from monitor.signals import Metric, Reading

RELATIONS_KEPT = 200


@dataclass(frozen=True)
class TableCounters:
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


@dataclass(frozen=True)
class IndexCounters:
    name: str
    oid: int
    scans: int
    rows_read: int


@dataclass(frozen=True)
class RelationSlice:
    """The busiest relations of one database. Dead and unanalysed rows are levels; the rest are deltas."""

    database: str
    seconds: float
    tables: tuple[TableCounters, ...]
    indexes: tuple[IndexCounters, ...]


RELATIONS = Stream("relations", RelationSlice)
_TABLES_QUERY = Query("table_counters", TableCounters)
_INDEXES_QUERY = Query("index_counters", IndexCounters)
_TABLE_COUNTERS = ("sequential_scans", "sequential_rows", "index_scans", "inserted", "updated", "deleted")


class _DatabaseDeltas:
    def __init__(self) -> None:
        self.tables: Deltas[TableCounters] = Deltas(_TABLE_COUNTERS, key=lambda row: row.oid)
        self.indexes: Deltas[IndexCounters] = Deltas(("scans", "rows_read"), key=lambda row: row.oid)


class RelationCollector(Collector):
    name = "relations"
    metrics = (Metric.SEQUENTIAL_ROWS, Metric.INDEX_SCANS, Metric.DEAD_ROWS, Metric.UNANALYZED_ROWS)
    is_paced = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas: dict[str, _DatabaseDeltas] = {}

    def collect(self, now: float) -> list[Reading]:
        self._deltas = {name: self._deltas.get(name) or _DatabaseDeltas() for name in self.target.databases()}
        totals: dict[Metric, float] = defaultdict(float)
        unseen = []
        for database in self._deltas:
            try:
                for metric, value in self._read(database, now).items():
                    totals[metric] += value
            except CannotSee as failure:
                unseen.append(
                    BlindSpot(
                        f"The tables of database {database} were not read ({str(failure).rstrip('.')})",
                        "let the role connect to it, or list it in exclude_databases.",
                    )
                )
        self.blind_spots = unseen
        return [Reading(metric, value) for metric, value in totals.items()]

    def _read(self, database: str, now: float) -> dict[Metric, float]:
        with self.target.server.read(database) as reader:
            tables, indexes = reader.rows(_TABLES_QUERY), reader.rows(_INDEXES_QUERY)
        values: dict[Metric, float] = {
            Metric.DEAD_ROWS: sum(table.dead_rows for table in tables),
            Metric.UNANALYZED_ROWS: sum(table.unanalyzed_rows for table in tables),
        }
        epoch = self.target.known_facts().started_at
        table_step = self._deltas[database].tables.advance(now, tables, epoch)
        index_step = self._deltas[database].indexes.advance(now, indexes, epoch)
        if table_step and index_step:
            (seconds, tables), (_, indexes) = table_step, index_step
            values[Metric.SEQUENTIAL_ROWS] = sum(table.sequential_rows for table in tables) / seconds
            values[Metric.INDEX_SCANS] = sum(index.scans for index in indexes) / seconds
            tables.sort(key=lambda table: -sum(getattr(table, name) for name in _TABLE_COUNTERS))
            indexes.sort(key=lambda index: -index.scans - index.rows_read)
            if tables or indexes:
                busiest = RelationSlice(
                    database, seconds, tuple(tables[:RELATIONS_KEPT]), tuple(indexes[:RELATIONS_KEPT])
                )
                self.target.history.append(RELATIONS, now, busiest)
        return values
