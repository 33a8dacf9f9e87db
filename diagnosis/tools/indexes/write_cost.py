"""The indexes that each write to a table has to update, and the state of one index."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from diagnosis.fixes.index_fixes import OUR_INDEX_NAME
from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.vacuum.tables import existing_table
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.index_use import IndexUse, read_index_use
from monitor.collectors.limits import INVALID_QUERY, InvalidIndex
from monitor.data.reader import DataReader
from monitor.db.catalog import Index, Table, table_names
from monitor.db.reader import Query, Reader
from monitor.errors import CannotSee
from monitor.signals import Sign
from monitor.sql.tokens import has_phrase
from profiler.graph.artifact_graph import Edge
from profiler.statements.named_objects import written_relation

DUPLICATES_SECONDS = 2
"""The timeout for looking for duplicate keys. After it, they are assumed to exist."""


@dataclass(frozen=True)
class _Columns:
    columns: list[str]


_FOREIGN_KEYS_QUERY = Query("foreign_key_columns", _Columns)


class SpareIndexes(NamedTuple):
    """Those of a table that enforce nothing, and that queries can do without."""

    total: int
    """Of all its indexes."""
    copies: list[Index]
    unused: list[Index]
    undecided: list[Index]


@dataclass(frozen=True)
class WriteTarget(Observation):
    table: Artifact | None
    oid: int | None = None

    @property
    def summary(self) -> str:
        return f"It writes to {self.table.id}." if self.table else "The table that it writes to was not found."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.WRITES_HEAVILY: self.table})


@dataclass(frozen=True)
class IndexReview(Observation):
    table: Table
    count: int
    copies: tuple[str, ...]
    """Each is exactly like an older index, or one that enforces something."""
    unused: tuple[str, ...]
    """No server has scanned them for a week."""
    undecided: int
    """Those that show no scan, on counters that may have missed it."""
    doubt: str
    writes_per_second: float
    """Of rows that every index has to take."""

    @property
    def needless(self) -> tuple[str, ...]:
        return (*self.copies, *self.unused)

    @property
    def verdict(self) -> str:
        counts = {"duplicating another": len(self.copies), "not scanned for a week or more": len(self.unused)}
        found = " and ".join(f"{count} {words}" for words, count in counts.items() if count)
        text = f"Indexes of {self.table.relation.name}: {self.count} in all, {found or 'none known to be redundant'}."
        doubt = f" pgmedic cannot tell whether {self.undecided} of them are needed, because {self.doubt}."
        return text + (doubt if self.undecided else "")

    @property
    def summary(self) -> str:
        return f"{self.verdict} The table gets {units.number(self.writes_per_second)} new row versions a second."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.WRITES_HEAVILY: self.needless})


@dataclass(frozen=True)
class IndexState(Observation):
    invalid: InvalidIndex | None
    table: Table | None = None
    index: Index | None = None
    """Both are known for an invalid one."""
    may_have_duplicates: bool = False

    @property
    def summary(self) -> str:
        if self.invalid is None:
            return "It is valid, or is being built."
        unique = "unique " if self.invalid.is_unique else ""
        return f"It is an invalid {unique}index of {self.invalid.table} that nobody is building."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.PASSES_OVER_INDEX: self.invalid})


@tool(ArtifactType.QUERY)
def find_write_target(context: ToolContext, query: Artifact) -> WriteTarget:
    """Finds the table that a statement writes to."""
    with context.server(query.database) as reader:
        written = written_relation(reader, context.statement(query).text)
        names = table_names(reader, {written.oid}) if written and written.kind in "rp" else {}
    found = (WriteTarget(query, Artifact(ArtifactType.TABLE, name, query.database), oid) for oid, name in names.items())
    target = next(found, WriteTarget(query, None))
    context.saw(query)
    if target.table:
        context.link(query, Edge.READS, target.table, Sign.WRITES_HEAVILY)
    return target


@tool(ArtifactType.TABLE)
def review_indexes(context: ToolContext, artifact: Artifact) -> IndexReview:
    """Finds a table's indexes that duplicate another, or that have had no scan for a week and support no key."""
    with context.server(artifact.database) as reader:
        table = existing_table(reader, artifact, whole=True)
        use = read_index_use(reader, context.target, artifact.database or context.target.home_database)
        count, copies, unused, undecided = spare_indexes(reader, table, use)
    oids = {part.oid for part in table.parts}
    writes = context.window.table_rate(artifact.database, oids, lambda t: t.inserted + t.updated - t.hot_updated)
    copy_names, unused_names = (tuple(index.name for index in found) for found in (copies, unused))
    review = IndexReview(artifact, table, count, copy_names, unused_names, len(undecided), use.doubt, writes)
    context.saw(artifact, review.summary)
    if (whole := table_artifact(table.relation, artifact.database)) != artifact:
        context.link(artifact, Edge.DERIVES_FROM, whole)
        context.saw(whole, review.summary)
    return review


def spare_indexes(reader: Reader, table: Table, use: IndexUse) -> SpareIndexes:
    foreign_keys = [set(key.columns) for key in reader.rows(_FOREIGN_KEYS_QUERY, oid=table.relation.oid)]
    roots = [index for index in table.indexes if index.name == index.root_name]
    attached = [index for index in table.indexes if index.name != index.root_name]
    # Of equal indexes, the first in this order stays.
    roots.sort(key=lambda index: (not index.enforces_something, not is_ours(index), index.oid))
    on_table: dict[int, list[Index]] = defaultdict(list)
    for index in (*attached, *roots):
        on_table[index.table_oid].append(index)
    spare = [index for index in roots if not index.enforces_something and not is_ours(index)]
    copies = [one for one in spare if any(map(one.is_copy_of, takewhile(one.__ne__, on_table[one.table_oid])))]
    unused, undecided = list[Index](), list[Index]()
    for index in (index for index in spare if index not in copies):
        beside = [other for other in on_table[index.table_oid] if other is not index]
        # The planner picks any one of equal indexes.
        equals = (index, *(other for other in beside if other.is_copy_of(index)))
        others = [other for other in beside if other not in copies and other not in unused]
        serves_key = any(index.keys[0] in key and all(o.keys[0] not in key for o in others) for key in foreign_keys)
        if serves_key or any(one.scans for root in equals for one in table.family_of(root.name)):
            continue
        is_proved = any(one.oid in use.long_unscanned for one in table.family_of(index.name))
        (unused if is_proved else undecided).append(index)
    return SpareIndexes(len(roots), copies, unused, undecided)


def is_ours(index: Index) -> bool:
    return OUR_INDEX_NAME.search(index.bare_name) is not None


@tool(ArtifactType.INDEX)
def inspect_index(context: ToolContext, artifact: Artifact) -> IndexState:
    """Shows whether an index was left invalid."""
    if artifact.database is None:
        raise CannotSee("its database is unknown")
    with context.server(artifact.database) as reader:
        invalid = next((index for index in reader.rows(INVALID_QUERY) if index.name == artifact.name), None)
        table = existing_table(reader, Artifact(ArtifactType.TABLE, invalid.table)) if invalid else None
    index = next((one for one in table.indexes if one.name == artifact.name), None) if table else None
    reader_of_rows = DataReader(context.target.server, artifact.database)
    is_in_doubt = bool(table and index and index.is_unique and may_repeat(reader_of_rows, table, index))
    state = IndexState(artifact, invalid, table, index, is_in_doubt)
    context.saw(artifact, state.summary)
    if table:
        context.link(artifact, Edge.INDEXES, whole := table_artifact(table.relation, artifact.database), share=0)
        context.saw(whole)
    return state


def may_repeat(reader: DataReader, table: Table, index: Index) -> bool:
    keys = ", ".join(index.keys)
    counted = "true" if has_phrase(index.definition, "nulls not distinct") else f"ROW({keys}) IS NOT NULL"
    rows = f"{table.relation.name} WHERE {counted} AND ({index.predicate or 'true'})"
    try:
        return bool(
            reader.guarded(f"SELECT 1 FROM {rows} GROUP BY {keys} HAVING count(*) > 1 LIMIT 1", DUPLICATES_SECONDS)
        )
    except CannotSee:
        return True
