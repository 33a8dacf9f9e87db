"""A logged error, and what the catalog has on the objects around it. A name from the log is only looked up."""

import re
from dataclasses import dataclass
from functools import cached_property

from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import NamedRelation
from monitor.db.reader import Query, Reader, as_array
from monitor.logs.parse import LogEntry
from monitor.sql.names import Name, outline_of
from profiler.statements.error_objects import function_in
from profiler.statements.named_objects import resolve

_INNER_STATEMENT = re.compile(r'^SQL statement "(.*?)"\n(?:PL/pgSQL|SQL) function', re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Column:
    bare_name: str
    name: str
    type: str
    has_default: bool
    is_dropped: bool
    is_newer: bool
    """It was added or altered after its table was made."""
    is_pinned: bool
    """Something depends on it, so that its type cannot be changed."""


@dataclass(frozen=True)
class Index:
    name: str
    bare_name: str
    quoted_name: str
    method: str
    is_unique: bool
    is_primary: bool
    is_valid: bool
    is_deferrable: bool
    is_partial: bool
    columns: list[str]
    is_not_null: bool


@dataclass(frozen=True)
class TableFacts:
    owner: str
    replica_identity: str
    partition_key: str
    bounds: list[str]
    publications: list[str]
    policies: list[str]
    querying_policies: list[str]
    parent_owner: str | None
    """Of the partitioned table that it is part of."""


@dataclass(frozen=True)
class Function:
    signature: str
    oid: int
    has_defaults: bool
    runs_as: str | None
    triggers: list[str]


COLUMNS_QUERY = Query("error_columns", Column)
_INDEXES_QUERY = Query("error_indexes", Index)
_TABLE_QUERY = Query("error_table", TableFacts)
_FUNCTIONS_QUERY = Query("error_functions", Function)


class NotFound(Exception):
    """The catalog does not have the object, or has several of its name."""


@dataclass
class Failure:
    reader: Reader
    entry: LogEntry
    roles: tuple[str, ...]
    """Who may have sent it."""
    parts: dict[str, str]
    """The named groups of its message's pattern."""

    @cached_property
    def statement(self) -> str:
        """Inside a function, the function's own."""
        inner = _INNER_STATEMENT.search(self.entry.context)
        return inner[1] if inner else self.entry.statement

    @cached_property
    def relations(self) -> list[NamedRelation]:
        return resolve(self.reader, outline_of(self.statement).relations)

    @cached_property
    def table(self) -> NamedRelation:
        """The one that the message names, or else the statement's first."""
        name = self.parts.get("table")
        found = [one for one in self.relations if name in (None, one.name)]
        if not (found := found or (resolve(self.reader, (Name(None, name),)) if name else [])):
            raise NotFound
        return found[0]

    @cached_property
    def facts(self) -> TableFacts:
        return self.facts_of(self.table)

    def facts_of(self, table: NamedRelation) -> TableFacts:
        if not (found := self.reader.rows(_TABLE_QUERY, table=table.oid)):
            raise NotFound
        return found[0]

    @cached_property
    def columns(self) -> list[Column]:
        return self.reader.rows(COLUMNS_QUERY, table=self.table.oid)

    @cached_property
    def indexes(self) -> list[Index]:
        return self.reader.rows(_INDEXES_QUERY, table=self.table.oid)

    @cached_property
    def code(self) -> Function | None:
        """The function in which it was raised."""
        name = function_in(self.reader, self.entry.context)
        return next(iter(self.functions(name)), None) if name else None

    def functions(self, name: Name) -> list[Function]:
        written = resolve(self.reader, outline_of(self.entry.statement).relations[:1])
        tables = as_array(one.oid for one in written)
        return self.reader.rows(_FUNCTIONS_QUERY, name=name.name, schema_name=name.schema, tables=tables)

    def artifact(self, type: ArtifactType, name: str) -> Artifact:
        return Artifact(type, name, str(self.reader.run("SELECT current_database()")[0][0]))

    def quoted(self, name: str) -> str:
        return str(self.reader.run("SELECT quote_ident(%s)", (name,))[0][0])

    def setting(self, name: str) -> str:
        return str(self.reader.run("SELECT current_setting(%s)", (name,))[0][0])
