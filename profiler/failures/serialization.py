"""Why transactions above READ COMMITTED abort each other."""

from typing import NamedTuple

from monitor.artifacts import ArtifactType
from monitor.db.reader import Query
from monitor.sql.names import outline_of
from monitor.sql.tokens import has_phrase
from profiler.failures.explanation import Explanation, Remedy, because
from profiler.failures.failure import Failure, NotFound


class _Reader(NamedTuple):
    relation: str
    bare_name: str
    query_id: int | None
    query: str | None


_READERS_QUERY = Query("whole_table_readers", _Reader)


def stale_claims(failure: Failure) -> Explanation:
    if not has_phrase(failure.entry.statement, "skip locked"):
        return _shared_rows(failure)
    reason = "SKIP LOCKED passes over locked rows, but in its snapshot one that was just claimed still looks free"
    return Explanation((reason,), (Remedy("claim the rows in a READ COMMITTED transaction"),), blames_statement=True)


def _shared_rows(failure: Failure) -> Explanation:
    table = failure.table.qualified_name
    remedy = Remedy(
        f"write to {table} in a READ COMMITTED transaction, where a second writer waits and does not fail, or give "
        "each writer its own row",
        "if the new value depends on an earlier read, keep the level, and retry the transaction on SQLSTATE 40001.",
    )
    return because(f"overlapping REPEATABLE READ or SERIALIZABLE transactions change the same rows of {table}", remedy)


def wide_reads(failure: Failure) -> Explanation:
    if not (readers := failure.reader.rows(_READERS_QUERY)):
        raise NotFound
    reader = next((one for one in readers if one.query_id and _only_reads_it(one)), None)
    table = (reader or readers[0]).relation
    reason = f"a query in them reads much of {table}, so its predicate lock covers the table and every write conflicts"
    remedy = Remedy(f"make that query read only the rows of {table} that it needs, by an index, and retry on 40001")
    return Explanation((reason,), (remedy,), reader and failure.artifact(ArtifactType.QUERY, str(reader.query_id)))


def _only_reads_it(reader: _Reader) -> bool:
    outline = outline_of(reader.query or "")
    return not outline.writes and reader.bare_name in {one.name for one in outline.relations}
