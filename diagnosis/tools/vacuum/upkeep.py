"""A table's counters, locks and running maintenance, read without taking a lock on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from monitor.collectors.progress import PROGRESS_QUERY, Progress
from monitor.db.reader import Query, Reader
from monitor.db.role_functions import column_shapes
from monitor.sql.names import Name
from monitor.workload.table_locks import TableLock, read_table_locks
from profiler.plans.dead_space import ROW_OVERHEAD_BYTES

INDEX_ENTRY_BYTES = 7
"""The least that a B-tree takes for a row, which is when its key is a duplicate."""
TOAST_CHUNK_BYTES = 1000
"""Half of a full one, since a value's last chunk can be nearly empty."""
PARTS_WEIGHED = 20


@dataclass(frozen=True)
class Upkeep:
    """Of a table or one of its partitions."""

    place: int
    """Of its name among those that were asked for."""
    oid: int
    name: str
    schema: str
    bare_name: str
    is_autovacuumed: bool
    """A temporary table and a partitioned table's parent are not."""
    options: list[str]
    planner_rows: float
    live_rows: int
    dead_rows: int
    unanalyzed_rows: int
    vacuumed_at: float | None
    analyzed_at: float | None
    toast_chunks: int
    indexes: int
    tablespace: str

    @property
    def dead_share(self) -> float:
        return self.dead_rows / max(1, self.dead_rows + self.live_rows)

    @property
    def rows(self) -> float:
        """The counter starts from zero at a reset."""
        return self.live_rows if self.vacuumed_at or self.analyzed_at else max(self.live_rows, self.planner_rows)


@dataclass(frozen=True)
class Readiness:
    """What maintenance of one table would meet now."""

    parts: tuple[Upkeep, ...]
    locks: tuple[TableLock, ...]
    work: tuple[Progress, ...]


_UPKEEP_QUERY = Query("table_upkeep", Upkeep)


def read_upkeep(reader: Reader, names: Sequence[Name]) -> list[Upkeep]:
    """Each table before its partitions."""
    schemas = [name.schema or "public" for name in names]
    return reader.rows(_UPKEEP_QUERY, schemas=schemas, names=[name.name for name in names])


def read_readiness(reader: Reader, database: str, names: Sequence[Name]) -> dict[Name, Readiness]:
    """A name that is no table or index is left out."""
    families: dict[Name, list[Upkeep]] = {}
    for part in read_upkeep(reader, names):
        families.setdefault(names[part.place], []).append(part)
    locks = read_table_locks(reader, {part.oid for parts in families.values() for part in parts})
    work = [one for one in reader.rows(PROGRESS_QUERY) if one.database == database]
    found = {}
    for name, parts in families.items():
        oids = {part.oid for part in parts}
        held, running = (lock for lock in locks if lock.oid in oids), (one for one in work if one.oid in oids)
        found[name] = Readiness(tuple(parts), tuple(held), tuple(running))
    return found


def least_copy_bytes(reader: Reader, parts: Sequence[Upkeep]) -> tuple[float, Upkeep]:
    """What a fresh copy takes at least, and of which part. Partitions are rewritten one at a time."""

    def size(part: Upkeep) -> float:
        width = sum(shape.width * (1 - shape.null_share) for shape in column_shapes(reader, part.oid).values())
        row = width + ROW_OVERHEAD_BYTES + INDEX_ENTRY_BYTES * part.indexes
        return part.rows * row + part.toast_chunks * TOAST_CHUNK_BYTES

    largest = sorted(parts, key=lambda part: -part.rows)[:PARTS_WEIGHED]
    return max(((size(part), part) for part in largest), key=lambda pair: pair[0])
