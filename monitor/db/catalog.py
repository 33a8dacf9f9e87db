"""Definitions and sizes, read on demand for the few relations that an incident touches."""

from dataclasses import dataclass, replace
from os.path import commonprefix

from monitor.db.reader import Query, Reader
from monitor.sql.index_definitions import IndexShape, built_on_partitions, index_body, shape_of


@dataclass(frozen=True)
class Relation:
    oid: int
    name: str
    schema: str
    quoted_schema: str
    bare_name: str
    kind: str
    depth: int
    """Below the table that was asked for."""
    size_bytes: int
    pages: int
    planner_pages: int
    planner_rows: float
    """-1 until the first ANALYZE or VACUUM."""
    live_rows: int
    dead_rows: int
    unanalyzed_rows: int
    analyzed_seconds_ago: float | None
    options: list[str]
    vacuumed_at: float | None
    toast_bytes: int
    has_row_security: bool = False
    visible_pages: int = 0
    """Those that an index-only scan need not read, as of the last VACUUM or ANALYZE."""

    @property
    def is_partitioned(self) -> bool:
        return self.kind == "p"


@dataclass(frozen=True)
class Column:
    name: str
    bare_name: str
    type: str
    width: int | None = None
    """The bytes of an average value, where the type or the statistics tell."""
    sorts_by_bytes: bool = False
    """Its collation is C, so a plain btree can find a prefix."""


@dataclass(frozen=True)
class Index:
    name: str
    bare_name: str
    oid: int
    table_oid: int
    method: str
    keys: list[str]
    operator_classes: list[str]
    predicate: str | None
    is_valid: bool
    is_unique: bool
    enforces_something: bool
    scans: int
    definition: str
    root_name: str
    """For a partition's index, the partitioned index that it is attached to. Else its own name."""

    @property
    def shape(self) -> IndexShape:
        return shape_of(self.definition)

    @property
    def is_partitioned(self) -> bool:
        return built_on_partitions(self.definition) != self.definition

    def is_copy_of(self, other: "Index") -> bool:
        """Whether the other is valid, and the same in all but its name and its uniqueness."""
        is_candidate = other.is_valid and self.table_oid == other.table_oid
        return is_candidate and index_body(self.definition) == index_body(other.definition)


@dataclass(frozen=True)
class Table:
    relation: Relation
    parts: tuple[Relation, ...]
    """Where the rows are: the leaf partitions, the chunks, or the table itself."""
    columns: dict[str, Column]
    indexes: tuple[Index, ...]

    @property
    def is_hypertable(self) -> bool:
        """Only chunks are read as the parts of a table that is not partitioned."""
        return not self.relation.is_partitioned and self.relation not in self.parts

    @property
    def has_parts(self) -> bool:
        return self.relation.is_partitioned or self.is_hypertable

    def indexes_on(self, part: Relation) -> list[Index]:
        return [index for index in self.indexes if index.table_oid == part.oid]

    def family_of(self, name: str) -> tuple[Index, ...]:
        """An index, and then those of the partitions that are attached to it."""
        return tuple(sorted((i for i in self.indexes if i.root_name == name), key=lambda index: index.name != name))

    @property
    def pages(self) -> int:
        return sum(part.pages for part in self.parts)

    @property
    def rows(self) -> float:
        return sum(max(part.planner_rows, part.live_rows) for part in self.parts)


@dataclass(frozen=True)
class ColumnStatistics:
    common_values: list[str | None]
    common_shares: list[float]
    highest: str | None


@dataclass(frozen=True)
class NamedRelation:
    schema: str
    name: str
    quoted_schema: str
    qualified_name: str
    oid: int
    kind: str


@dataclass(frozen=True)
class _Root:
    schema: str
    name: str


@dataclass(frozen=True)
class _Name:
    oid: int
    name: str


_FAMILY_QUERY = Query("table_family", Relation)
_ROOT_QUERY = Query("table_root", _Root)
_COLUMNS_QUERY = Query("columns", Column)
_INDEXES_QUERY = Query("indexes", Index)
_NAMES_QUERY = Query("relation_names", _Name)
_NAMED_QUERY = Query("relations_named", NamedRelation)
_STATISTICS_QUERY = Query("column_statistics", ColumnStatistics)


def read_table(reader: Reader, schema: str, name: str) -> Table | None:
    family = reader.rows(_FAMILY_QUERY, schema_name=schema, name=name)
    if not family:
        return None
    table = Table(
        family[0],
        tuple(relation for relation in family[1:] or family if relation.kind in "rm"),
        {column.name: column for column in reader.rows(_COLUMNS_QUERY, oid=family[0].oid)},
        tuple(reader.rows(_INDEXES_QUERY, oids=[relation.oid for relation in family])),
    )
    return _with_chunk_indexes_attached(table) if table.is_hypertable else table


def _with_chunk_indexes_attached(table: Table) -> Table:
    """The catalog does not say which of the hypertable's indexes a chunk's was made from. Its name may be cut."""
    roots: dict[tuple[str, bool], list[Index]] = {}
    for root in table.indexes_on(table.relation):
        roots.setdefault((index_body(root.definition), root.is_unique), []).append(root)

    def attached(index: Index) -> Index:
        same = roots.get((index_body(index.definition), index.is_unique), [])
        if index.table_oid == table.relation.oid or not same:
            return index
        return replace(index, root_name=max(same, key=lambda root: _shared_length(root, index)).name)

    return replace(table, indexes=tuple(map(attached, table.indexes)))


def _shared_length(root: Index, of_chunk: Index) -> tuple[int, int]:
    own = of_chunk.bare_name.partition("_chunk_")[2]
    return len(commonprefix([root.bare_name, own])), -len(root.bare_name)  # noqa: RUF071 - not paths


def read_whole_table(reader: Reader, schema: str, name: str) -> Table | None:
    """For a partition, the table that it is part of."""
    roots = reader.rows(_ROOT_QUERY, schema_name=schema, name=name)
    return read_table(reader, roots[0].schema, roots[0].name) if roots else None


def split_name(reader: Reader, qualified_name: str) -> list[str]:
    return list(reader.run("SELECT parse_ident(%s)", (qualified_name,))[0][0])


def table_names(reader: Reader, oids: set[int]) -> dict[int, str]:
    return {row.oid: row.name for row in reader.rows(_NAMES_QUERY, oids=sorted(oids))}


def relations_named(reader: Reader, names: set[str]) -> list[NamedRelation]:
    return reader.rows(_NAMED_QUERY, names=sorted(names))


def column_statistics(reader: Reader, part: Relation, column: Column) -> ColumnStatistics | None:
    rows = reader.rows(_STATISTICS_QUERY, schema_name=part.schema, table=part.bare_name, column=column.bare_name)
    return rows[0] if rows else None
