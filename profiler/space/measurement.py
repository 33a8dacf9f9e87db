"""Measures how much of a table's files its live rows need, with a bounded amount of reading."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from monitor.collectors.relation_files import NOTABLE_BYTES, FileFacts, RelationFile, estimated_files
from monitor.db.facts import find_extension
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Query, Reader
from monitor.errors import NotAllowed, QueryFailed
from monitor.host.server_size import PAGE_BYTES
from profiler.plans.sampling import SAMPLE_PAGES

FILES_MEASURED = 12
MAX_SCANNED_BYTES = 2**27
"""pgstattuple's functions take no sample. This much is read in about a second."""
TOAST_THRESHOLD_BYTES, TOAST_POINTER_BYTES = 2032, 18
TOAST_OVERHEAD = 1.1
FRESH_LEAF_DENSITY = 90


@dataclass(frozen=True)
class _StoredColumn:
    name: str
    bare_name: str
    is_dropped: bool
    may_be_toasted: bool
    may_read: bool


@dataclass(frozen=True)
class _RowSample:
    rows: float
    """In the whole table."""
    widths: dict[str, float]
    """Each column's mean bytes in the heap, where it is not NULL."""
    row_width: float
    toast_bytes: float
    """The most that its columns can have in TOAST."""
    has_dropped_column: bool


_COLUMNS_QUERY = Query("stored_columns", _StoredColumn)


def measured_files(reader: Reader, facts: list[FileFacts]) -> Iterator[RelationFile]:
    """One for each of the facts. A file that cannot be measured keeps its estimate."""
    samples: dict[int, _RowSample | None] = {}
    heaps = {one.table_oid: one for one in facts if one.part == "heap"}
    locked = {one.table_oid for one in facts if one.is_locked}
    for place, (one, file) in enumerate(zip(facts, estimated_files(reader, facts), strict=True)):
        if place >= FILES_MEASURED or one.size_bytes < NOTABLE_BYTES or one.table_oid in locked:
            yield file
            continue
        if one.table_oid not in samples:
            samples[one.table_oid] = None if one.is_being_loaded else _sample(reader, heaps[one.table_oid])
        yield _measured(reader, one, file, samples[one.table_oid])


def _measured(reader: Reader, facts: FileFacts, file: RelationFile, sample: _RowSample | None) -> RelationFile:
    by_sample = "a sample of its rows"
    if sample and facts.part == "heap" and (row_bytes := facts.row_bytes(sample.row_width)):
        return _with_live(facts, file, sample.rows * row_bytes, by_sample)
    # A dropped column's values stay in TOAST, and count as live, until their rows are rewritten.
    if sample and facts.part == "TOAST" and sample.has_dropped_column and sample.toast_bytes < file.live_bytes / 2:
        live, dead = sample.toast_bytes, file.dead_bytes
        how = f"{by_sample}; a dropped column's values count as empty"
        return replace(file, free_bytes=file.size_bytes - live - dead, is_reused=False, measured_by=how)
    if found := _by_extension(reader, facts, file):
        return found
    if file.free_bytes is not None and facts.has_bounded_rows:
        how = "TOAST's own counters" if facts.part == "TOAST" else "its count of rows, whose size is bounded"
        return replace(file, measured_by=how)
    if sample and facts.part == "index" and facts.most_rows is not None and not facts.has_expression:
        entry_bytes = facts.row_bytes(sum(sample.widths.get(key, 0) for key in facts.keys))
        if entry_bytes:
            return _with_live(facts, file, facts.most_rows * entry_bytes, "its count of entries and a sample of keys")
    return file


def _with_live(facts: FileFacts, file: RelationFile, live_bytes: float, how: str) -> RelationFile:
    dead = min(file.dead_bytes, max(0, file.size_bytes - live_bytes))
    # Pages that no vacuum has seen may hold the rows of a transaction that is still open.
    free = max(0, min(file.size_bytes - dead, facts.examined_bytes) - live_bytes)
    return replace(file, dead_bytes=dead, free_bytes=free, measured_by=how)


def _sample(reader: Reader, heap: FileFacts) -> _RowSample | None:
    """pg_column_size takes a toasted value's size from its pointer, and fetches nothing."""
    stored = reader.rows(_COLUMNS_QUERY, oid=heap.oid)
    columns = [column for column in stored if not column.is_dropped]
    if not columns or not columns[0].may_read or heap.method != "heap":
        return None
    fraction = min(1.0, SAMPLE_PAGES * PAGE_BYTES / max(1, heap.size_bytes))
    inline = [_inline_size(column) for column in columns]
    toastable = [f"sum(pg_column_size({column.name}))" for column in columns if column.may_be_toasted]
    arrays = ([f"sum({size})" for size in inline], [f"count({column.name})" for column in columns], toastable)
    statement = (
        f"SELECT count(*), {', '.join('ARRAY[' + ', '.join(array) + ']::float8[]' for array in arrays)} "
        f"FROM ONLY {heap.name} TABLESAMPLE SYSTEM ({100 * fraction:.8f}) REPEATABLE (0)"
    )
    try:
        with reader.attempt():
            Guard(Purpose.RUN).require(reader, statement)
            ((count, sums, counts, toasted),) = reader.run(statement)
    except (NotAllowed, QueryFailed):
        return None
    return _RowSample(
        count / fraction,
        {one.bare_name: (total or 0) / max(1, n) for one, total, n in zip(columns, sums, counts, strict=True)},
        sum(filter(None, sums)) / max(1, count),
        TOAST_OVERHEAD * sum(filter(None, toasted)) / fraction,
        any(column.is_dropped and column.may_be_toasted for column in stored),
    )


def _inline_size(column: _StoredColumn) -> str:
    size = f"pg_column_size({column.name})"
    if not column.may_be_toasted:
        return size
    return f"CASE WHEN {size} > {TOAST_THRESHOLD_BYTES} THEN {TOAST_POINTER_BYTES} ELSE {size} END"


def _by_extension(reader: Reader, facts: FileFacts, file: RelationFile) -> RelationFile | None:
    """pg_monitor may call these. The arguments have the exact types, so that no other function of the name fits."""
    relation, size = f"{facts.oid:d}::oid::regclass", facts.size_bytes
    reserved = size * (1 - (facts.fillfactor or 100) / 100)
    if facts.method == "btree" and size <= MAX_SCANNED_BYTES:
        filled = "leaf_pages * coalesce(nullif(avg_leaf_density, 'NaN'), 0)"
        needed = f"internal_pages + {filled} / {facts.fillfactor or FRESH_LEAF_DENSITY:d}"
        if row := _ask(reader, "pgstattuple", needed, f"pgstatindex({relation})"):
            return replace(file, dead_bytes=0, free_bytes=max(0, size - row[0] * PAGE_BYTES), measured_by="pgstatindex")
    if facts.method != "heap":
        return None
    # It skips the pages that vacuum has marked as all visible.
    if size - facts.visible_bytes <= MAX_SCANNED_BYTES and (
        row := _ask(reader, "pgstattuple", "approx_free_space, dead_tuple_len", f"pgstattuple_approx({relation})")
    ):
        return replace(file, dead_bytes=row[1], free_bytes=max(0, row[0] - reserved), measured_by="pgstattuple_approx")
    pages = int(size // PAGE_BYTES)
    blocks = f"generate_series(0::bigint, {pages - 1:d}, {max(1, pages // SAMPLE_PAGES):d}) AS block"
    if row := _ask(reader, "pg_freespacemap", "avg(free)", f"pg_freespace({relation}, block) AS free", blocks):
        free = max(0, row[0] * pages - reserved)
        dead = min(file.dead_bytes, size - free)
        return replace(file, dead_bytes=dead, free_bytes=free, measured_by="the free space map")
    return None


def _ask(reader: Reader, extension: str, selected: str, call: str, *before: str) -> list[float] | None:
    if found := find_extension(reader, extension):
        with suppress(QueryFailed), reader.attempt():
            (row,) = reader.run(f"SELECT {selected} FROM {', '.join([*before, f'{found.quoted_schema}.{call}'])}")
            return [float(value) for value in row]
    return None
