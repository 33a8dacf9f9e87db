"""The indexes that a table has lost, and what has taken their place since."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from monitor.collectors.exact_definitions import RecordedIndex
from monitor.db.catalog import Index, Table
from monitor.db.reader import Query, Reader
from monitor.sql.index_definitions import IndexShape, shape_of
from monitor.sql.redaction import without_literals
from monitor.sql.tokens import tokens_of
from profiler.plans.conditions import index_key
from profiler.plans.index_matching import covers, key_spelling, predicate_of


@dataclass(frozen=True)
class TreeNode:
    """A table, or one of its partitions at any level."""

    name: str
    oid: int
    parent_oid: int | None
    is_partitioned: bool
    has_primary_key: bool
    required_columns: list[str]


@dataclass(frozen=True)
class DroppedIndex:
    index: RecordedIndex
    at: float
    """When it was first missed."""
    homes: tuple[TreeNode, ...]
    """Its table, and then the partitions that this has now."""
    attached: tuple[RecordedIndex, ...]
    """Those of the partitions, which went with it."""
    taken_names: frozenset[str]
    """Of its own and theirs, those that something else has now."""
    has_stand_in: bool
    """Another index does the same for queries, so only its uniqueness is lost."""
    is_superseded: bool
    """A newer unique index allows what this one did not, which was presumably meant."""
    has_duplicates: bool | None = None
    """None where that is unknown."""

    @property
    def shape(self) -> IndexShape:
        return shape_of(self.index.definition)

    @property
    def bare_names(self) -> set[str]:
        return {tokens_of(one.name)[-1].name for one in (self.index, *self.attached)}

    @property
    def keys(self) -> str:
        return f"({without_literals(', '.join(index_key(key.expression) for key in self.shape.keys))})"

    @property
    def event(self) -> str:
        """As in "the index … was dropped"."""
        what = "dropped and created again with another definition" if self.index.name in self.taken_names else "dropped"
        when = f"{datetime.fromtimestamp(self.at, UTC):%Y-%m-%d %H:%M:%S} UTC"
        return (
            f"the {'unique ' if self.index.is_unique else ''}index {self.index.name} was {what} (first seen at {when})"
        )


_TREE_QUERY = Query("partition_tree", TreeNode)


def read_dropped(reader: Reader, table: Table, losses: Sequence[tuple[float, RecordedIndex]]) -> list[DroppedIndex]:
    """`losses` are those of any table, the newest first. One that is back, or has lost a column, is left out."""
    tree, columns = reader.rows(_TREE_QUERY, oid=table.relation.oid), {c.bare_name for c in table.columns.values()}
    nodes = {node.name: node for node in tree}
    own = [(at, index) for at, index in losses if index.table in nodes and set(index.columns) <= columns]
    oids, taken = {index.oid for _, index in own}, _taken(reader, [index.name for _, index in own])
    found: dict[tuple[str, str], DroppedIndex] = {}
    for at, index in ((at, index) for at, index in own if index.parent_oid not in oids):
        homes, family = [nodes[index.table]], [index]
        for home in homes:
            homes += [node for node in tree if node.parent_oid == home.oid]
        for member in family:
            family += [one for _, one in own if one.parent_oid == member.oid]
        shape = shape_of(index.definition)
        of_leaves = [[i for i in table.indexes if i.table_oid == home.oid] for home in homes if not home.is_partitioned]
        has_stand_in = all(any(covers(other.shape, shape) for other in others) for others in of_leaves)
        is_enforced = all(any(enforces(other, shape) for other in others) for others in of_leaves)
        if not has_stand_in or (index.is_unique and not is_enforced):
            newer = (one for one in table.indexes if one.is_unique and one.is_valid and one.oid > index.oid)
            is_superseded = index.is_unique and any(_key_columns(shape) <= _key_columns(one.shape) for one in newer)
            names = frozenset(taken & {one.name for one in family})
            dropped = DroppedIndex(index, at, tuple(homes), tuple(family[1:]), names, has_stand_in, is_superseded)
            found.setdefault((index.name, index.definition), dropped)
    return list(found.values())


def enforces(index: Index, unique: IndexShape) -> bool:
    """Whether it rejects every row that a unique index of that shape would."""
    keys, other_keys = ({key_spelling(key.expression) for key in shape.keys} for shape in (index.shape, unique))
    return (
        index.is_unique and index.is_valid and keys <= other_keys and predicate_of(index.shape) <= predicate_of(unique)
    )


def _key_columns(shape: IndexShape) -> set[str]:
    return IndexShape(shape.method, shape.keys).columns


def _taken(reader: Reader, names: list[str]) -> set[str]:
    """to_regclass would need USAGE on the schema."""
    found = reader.run(
        """SELECT format('%%I.%%I', n.nspname, c.relname)
           FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace WHERE c.relname = ANY (%s::name[])""",
        ([tokens_of(name)[-1].name for name in names],),
    )
    return {name for (name,) in found}
