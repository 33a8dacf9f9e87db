"""The heap, TOAST and indexes of the largest tables, and an estimate of how much of each is dead or free."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, NamedTuple

from monitor.db.reader import Query, Reader
from monitor.db.role_functions import ColumnShape, column_shapes
from monitor.host.server_size import PAGE_BYTES

TABLES_READ, PARTITIONS_READ = 40, 12
FILES_ESTIMATED = 20
NOTABLE_BYTES = 2**23
"""A smaller file is not worth a rewrite, however empty it is."""
MOSTLY_EMPTY, MOSTLY_EMPTY_INDEX = 0.6, 0.7
"""Of a file. Autovacuum's defaults leave a fifth of a table free, and page splits up to half of a B-tree."""
REUSED_TURNOVER, REUSED_WITHIN_SECONDS = 2.5, 86400
"""A file that has been written over this many times, fast enough to fill it daily, needs its size. TOAST's counters
can overstate the writes twofold."""
LARGE_OBJECTS = "pg_catalog.pg_largeobject"

_PAGE_HEADER_BYTES, _ROW_OVERHEAD_BYTES, _ENTRY_OVERHEAD_BYTES = 24, 28, 12
_CHUNKS_A_PAGE, _LARGE_OBJECT_ROWS_A_PAGE = 4, 3
"""At least, since their size has a limit."""
_BTREE_FILLFACTOR = 90

FilePart = Literal["heap", "TOAST", "index", "other partitions"]


@dataclass(frozen=True)
class RelationFile:
    name: str
    part: FilePart
    table: str
    whole: str
    """The partitioned table that `table` is part of, or else `table`."""
    place: str
    """As in `Mount.holds`."""
    size_bytes: float
    dead_bytes: float = 0
    free_bytes: float | None = None
    """None where it is unknown."""
    is_reused: bool = False
    """New rows keep filling the space that old ones leave, as in a queue."""
    measured_by: str | None = None
    """None for an estimate."""

    @property
    def wasted_bytes(self) -> float:
        return self.dead_bytes + (self.free_bytes or 0)

    @property
    def live_bytes(self) -> float:
        return self.size_bytes - self.wasted_bytes

    @property
    def is_mostly_waste(self) -> bool:
        share = MOSTLY_EMPTY_INDEX if self.part == "index" else MOSTLY_EMPTY
        return self.size_bytes >= NOTABLE_BYTES and self.wasted_bytes >= share * self.size_bytes


@dataclass(frozen=True)
class FileFacts:
    """What the catalog and the counters say of one file."""

    oid: int
    name: str
    part: FilePart
    table_oid: int
    table: str
    whole: str
    place: str
    size_bytes: float
    other_partitions_bytes: float
    """Those of `whole` that were not read."""
    is_locked: bool
    is_being_loaded: bool
    """A long transaction writes to it, and nothing counts those rows yet."""
    examined_bytes: float
    visible_bytes: float
    """Its size at the last vacuum or ANALYZE, and the pages that had no dead row then."""
    most_rows: float | None
    """The highest count of its live rows. None before its first vacuum or ANALYZE."""
    live_rows: int
    dead_rows: int
    written_rows: int
    method: str
    fillfactor: int | None
    fixed_width: int | None
    """Of a row whose columns all have a fixed size."""
    keys: list[str]
    has_expression: bool
    can_rebuild_online: bool

    @property
    def file(self) -> RelationFile:
        return RelationFile(self.name, self.part, self.table, self.whole, self.place, self.size_bytes)

    @property
    def has_bounded_rows(self) -> bool:
        return self.part == "TOAST" or self.name == LARGE_OBJECTS or self.fixed_width is not None

    def row_bytes(self, width: float | None) -> float | None:
        """A row's share of a freshly written file, given the mean width of its data."""
        if self.method not in ("heap", "btree"):
            return None
        if self.part == "TOAST" or self.name == LARGE_OBJECTS:
            return PAGE_BYTES / (_CHUNKS_A_PAGE if self.part == "TOAST" else _LARGE_OBJECT_ROWS_A_PAGE)
        if (width := self.fixed_width or width) is None:
            return None
        is_index = self.part == "index"
        room = (PAGE_BYTES - _PAGE_HEADER_BYTES) * (self.fillfactor or (_BTREE_FILLFACTOR if is_index else 100)) / 100
        row = 8 * math.ceil(width / 8) + (_ENTRY_OVERHEAD_BYTES if is_index else _ROW_OVERHEAD_BYTES)
        return PAGE_BYTES / max(1, room // row)

    def divided(self, row_bytes: float | None, counted_seconds: float) -> RelationFile:
        """Into live, dead and free. In doubt, space counts as live."""
        if row_bytes is None:
            return self.file
        free, dead_rows = 0.0, self.dead_rows
        if self.most_rows is not None:
            # What was added since it was last examined has had no vacuum to free it.
            examined = 0 if self.is_being_loaded else min(self.size_bytes, self.examined_bytes)
            counted = examined - max(self.most_rows, self.live_rows + self.dead_rows) * row_bytes
            # A session reports its deletes late, so the counter can have dead rows that its own VACUUM has removed.
            vacuumed = min(self.size_bytes, self.visible_bytes) - self.most_rows * row_bytes
            free = max(0, counted, vacuumed)
            dead_rows = 0 if vacuumed > max(counted, self.size_bytes / 2) else dead_rows
        dead = min(dead_rows * row_bytes, (self.size_bytes - free) * dead_rows / max(1, dead_rows + self.live_rows))
        written = self.written_rows * row_bytes
        is_reused = written >= self.size_bytes * max(REUSED_TURNOVER, counted_seconds / REUSED_WITHIN_SECONDS)
        return replace(self.file, dead_bytes=dead, free_bytes=free, is_reused=is_reused)


class _Span(NamedTuple):
    seconds: float | None


_FILES_QUERY = Query("relation_files", FileFacts)
_COUNTING_QUERY = Query("counting_seconds", _Span)


def read_file_facts(reader: Reader, table: str | None = None) -> list[FileFacts]:
    """Of that table and its partitions, or else of the largest tables. The largest file first."""
    found = reader.rows(_FILES_QUERY, only=table, tables=TABLES_READ, partitions=PARTITIONS_READ)
    return sorted(found, key=lambda one: -one.size_bytes)


def counting_seconds(reader: Reader) -> float:
    return reader.rows(_COUNTING_QUERY)[0].seconds or 0


def estimated_files(reader: Reader, facts: list[FileFacts]) -> list[RelationFile]:
    """One for each of the facts, in their order."""
    large = [one for one in facts[:FILES_ESTIMATED] if one.size_bytes >= NOTABLE_BYTES and not one.is_locked]
    seconds, shapes = counting_seconds(reader) if large else 0, cache(partial(column_shapes, reader))
    return [one.divided(one.row_bytes(_width(one, shapes)), seconds) if one in large else one.file for one in facts]


def _width(facts: FileFacts, shapes_of: Callable[[int], Mapping[str, ColumnShape]]) -> float | None:
    """As ANALYZE found it."""
    if facts.has_bounded_rows or not (shapes := shapes_of(facts.table_oid)):
        return None
    if facts.part == "heap":
        return sum(shape.width * (1 - shape.null_share) for shape in shapes.values())
    expressions = shapes_of(facts.oid) if facts.has_expression else {}
    if not shapes.keys() >= set(facts.keys) or (facts.has_expression and not expressions):
        return None
    return sum(shape.width for shape in (*(shapes[key] for key in facts.keys), *expressions.values()))


def other_partitions(facts: Iterable[FileFacts]) -> list[RelationFile]:
    """One entry for all the partitions of a table that were not read."""
    last = {one.whole: one for one in facts if one.other_partitions_bytes and one.part == "heap"}
    return [
        RelationFile(whole, "other partitions", whole, whole, one.place, one.other_partitions_bytes)
        for whole, one in last.items()
    ]
