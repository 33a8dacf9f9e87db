"""A database's tables, with each partitioned one taken as a whole."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from monitor.artifacts import Artifact, ArtifactType
from monitor.db.reader import Query, Reader, as_array
from monitor.host.server_size import PAGE_BYTES

LEAST_ROW_BYTES = 36
"""A row of two integers, with its header and its pointer."""


class Part(NamedTuple):
    """A table or a partition, as the catalog and the counters have it."""

    oid: int
    name: str
    root: int
    is_partitioned: bool
    is_unlogged: bool
    is_of_extension: bool
    is_locked: bool
    """An exclusive lock is held or wanted, so reading its size or its definitions would wait."""
    is_being_vacuumed: bool
    options: list[str]
    planner_pages: int
    planner_rows: float
    live_rows: int
    dead_rows: int
    unanalyzed_rows: int
    inserted: int
    updated: int
    hot_updated: int
    deleted: int
    rows_read: float
    vacuumed_at: float | None
    was_analyzed: bool

    @property
    def rows(self) -> float:
        """The counter starts from zero at a reset, until a vacuum or an ANALYZE corrects it."""
        return self.live_rows if self.vacuumed_at or self.was_analyzed else max(self.live_rows, self.planner_rows)

    @property
    def least_bytes(self) -> float:
        return max(self.planner_pages * PAGE_BYTES, (self.rows + self.dead_rows) * LEAST_ROW_BYTES)


@dataclass(frozen=True)
class WholeTable:
    database: str
    root: Part
    parts: tuple[Part, ...]
    """Where the rows are: the leaf partitions, or the table itself."""

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.TABLE, self.name, self.database)

    @property
    def is_locked(self) -> bool:
        return any(part.is_locked for part in (self.root, *self.parts))

    @cached_property
    def least_bytes(self) -> float:
        return sum(part.least_bytes for part in self.parts)

    @property
    def rows(self) -> float:
        return sum(part.rows for part in self.parts)

    @property
    def indexed_writes(self) -> int:
        """The rows that every index has had to take."""
        return sum(part.inserted + part.updated - part.hot_updated for part in self.parts)

    def naming(self, parts: list[Part]) -> str:
        """The table, or those of its partitions."""
        if len(parts) == 1:
            return parts[0].name
        return f"{len(parts):,} {'partitions' if self.root.is_partitioned else 'chunks'} of {self.name}"


class ForeignKey(NamedTuple):
    name: str
    child: int
    parent: int
    columns: list[str]
    expects_deletes: bool
    has_index: bool


class _Size(NamedTuple):
    oid: int
    size_bytes: float


FOREIGN_KEYS_QUERY = Query("checkup_foreign_keys", ForeignKey)
_TABLES_QUERY = Query("checkup_tables", Part)
_SIZES_QUERY = Query("checkup_relation_sizes", _Size)


class Tables:
    def __init__(self, reader: Reader, database: str) -> None:
        self.parts = {part.oid: part for part in reader.rows(_TABLES_QUERY)}
        leaves = defaultdict[int, list[Part]](list)
        for part in self.parts.values():
            leaves[part.root] += [] if part.is_partitioned else [part]
        self._wholes = {
            # A hypertable holds no rows itself.
            root: WholeTable(database, self.parts[root], tuple([part for part in own if part.oid != root] or own))
            for root, own in leaves.items()
            if root in self.parts
        }
        self._oids = {part.name: part.oid for part in self.parts.values()}

    @property
    def wholes(self) -> list[WholeTable]:
        return list(self._wholes.values())

    def whole_of(self, table: int | str) -> WholeTable | None:
        """By the oid or the name of any part. None for a catalog or a temporary table."""
        part = self.parts.get(self._oids.get(table, 0) if isinstance(table, str) else table)
        return self._wholes.get(part.root) if part else None


def sizes_of(reader: Reader, oids: list[int]) -> dict[int, float]:
    return dict(reader.rows(_SIZES_QUERY, oids=as_array(oids)))
