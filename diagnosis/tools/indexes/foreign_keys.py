"""The foreign key checks that deleting or changing a key triggers in other tables."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.indexes.drops import signs_of_loss
from diagnosis.tools.indexes.trials import MIN_PAGES
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Relation, Table, read_table
from monitor.db.reader import Query, Reader
from monitor.signals import Sign
from monitor.sql.index_definitions import IndexShape
from monitor.sql.names import outline_of
from profiler.graph.artifact_graph import Edge
from profiler.plans.conditions import index_key
from profiler.plans.index_design import IndexDesign
from profiler.plans.near_indexes import why_unusable
from profiler.statements.named_objects import written_relation

MAX_DEPTH = 4
"""Cascades that are followed, to bound the catalog reads."""


@dataclass(frozen=True)
class _Key:
    name: str
    schema: str
    table: str
    columns: list[str]
    referenced: list[str]
    cascades: bool


_KEYS_QUERY = Query("referencing_keys", _Key)


@dataclass(frozen=True)
class UnindexedKey:
    constraint: Artifact
    child: Table
    columns: tuple[str, ...]
    scanned_parts: tuple[Relation, ...]
    by_way_of: tuple[str, ...]
    """The table that is written to, and those that the delete cascades through."""

    @property
    def pages(self) -> int:
        return sum(part.pages for part in self.scanned_parts)

    @property
    def design(self) -> IndexDesign:
        return IndexDesign("btree", self.columns, self.columns, len(self.columns), self.columns, 0, 0, False)

    @property
    def summary(self) -> str:
        size = units.size(sum(part.size_bytes for part in self.scanned_parts))
        indexes = self.child.indexes_on(self.scanned_parts[0]) if self.scanned_parts else []
        return (
            f"{self.child.relation.name} ({', '.join(self.columns)}) refers to {self.by_way_of[-1]} and has no usable "
            f"index, so {size} is scanned for each key that is deleted or changed."
        ) + why_unusable(indexes, self.design)


@dataclass(frozen=True)
class KeyChecks(Observation):
    unindexed: tuple[UnindexedKey, ...]

    @property
    def summary(self) -> str:
        return " ".join(key.summary for key in self.unindexed) or "No foreign key makes it scan a large table."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.DISCARDS_ROWS: self.unindexed})


@tool(ArtifactType.QUERY)
def check_foreign_keys(context: ToolContext, query: Artifact) -> KeyChecks:
    """Follows a DELETE or UPDATE, through cascades, to the foreign keys that must scan their table for each row."""
    statement = context.statement(query)
    assigned = outline_of(statement.text).assigned if statement.command == "UPDATE" else None
    with context.server(query.database) as reader:
        written = written_relation(reader, statement.text)
        keys = list(_unindexed(reader, query, written.oid, (written.qualified_name,), assigned)) if written else []
    context.saw(query)
    for key in keys:
        last = query
        for name in (*key.by_way_of, key.child.relation.name):
            table = Artifact(ArtifactType.TABLE, name, query.database)
            if table != last:
                context.link(last, Edge.READS if last == query else Edge.CONSTRAINS, table)
            context.saw(last := table)
        child = table_artifact(key.child.relation, query.database)
        context.link(child, Edge.CONSTRAINS, key.constraint)
        if signs := signs_of_loss(context, key.child, query.database):
            context.mark(child, *signs)
        context.saw(key.constraint, key.summary)
    return KeyChecks(query, tuple(keys))


def _unindexed(
    reader: Reader, query: Artifact, oid: int, way: tuple[str, ...], assigned: frozenset[str] | None
) -> Iterator[UnindexedKey]:
    for key in reader.rows(_KEYS_QUERY, oid=oid):
        if assigned is not None and assigned.isdisjoint(key.referenced):
            continue
        if (child := read_table(reader, key.schema, key.table)) is None:
            continue
        scanned = unindexed_parts(child, key.columns)
        constraint = Artifact(ArtifactType.CONSTRAINT, key.name, query.database)
        if (found := UnindexedKey(constraint, child, tuple(key.columns), scanned, way)).pages >= MIN_PAGES:
            yield found
        if assigned is None and key.cascades and child.relation.name not in way and len(way) < MAX_DEPTH:
            yield from _unindexed(reader, query, child.relation.oid, (*way, child.relation.name), None)


def unindexed_parts(child: Table, columns: Collection[str]) -> tuple[Relation, ...]:
    """Those that the check of a key with these columns has to scan."""
    served = {index.table_oid for index in child.indexes if index.is_valid and can_seek(index.shape, columns)}
    return tuple(part for part in child.parts if part.oid not in served)


def can_seek(shape: IndexShape, columns: Collection[str]) -> bool:
    """Whether such an index serves the check of a key with these columns."""
    return index_key(shape.keys[0].expression) in columns and (shape.predicate or "NOT NULL)").endswith("NOT NULL)")
