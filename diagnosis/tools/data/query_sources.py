"""Looks up the relations and functions that a query names, and what each of their columns can hold."""

import re
from dataclasses import dataclass

from diagnosis.tools.data.sensitivity import Catalog, Columns, Content
from monitor.data.reader import DataReader
from monitor.db.catalog import NamedRelation, relations_named
from monitor.db.reader import Query
from monitor.errors import NotAllowed
from monitor.sql import parser
from monitor.sql.names import Name, relations_in
from monitor.sql.parser import Node

# The text columns of the catalog and the statistics views. One that is not listed is taken to hold values.
_TEXT_COLUMNS = {
    Content.SQL: re.compile(
        r"query|statement|indexdef|(view_)?definition|qual|with_check|rowfilter|exprs?|check_clause"
        r"|(column|domain|parameter|attribute)_default|generation_expression|action_(statement|condition)"
    ),
    Content.BODY: re.compile(r"prosrc|routine_definition"),
    Content.SETTING: re.compile(r"setting|(boot|reset)_val|(set|rol|use|pro)config"),
    Content.PLAIN: re.compile(
        r"\w*(name|names|_type|type|version|state|status|_host|_desc|_wal|_rule|collate|locale)|wait_event|mode|phase"
        r"|command|cmd|context|object|category|source|sourcefile|unit|(min|max)_val|enumvals|virtual\w+|gid|permissive"
        r"|(rel|att|spc)options|evttags|subpublications|subsynccommit|invalidation_reason|cipher|event_manipulation"
        r"|action_(timing|orientation)|is_generated|identity_\w+"
    ),
}


@dataclass(frozen=True)
class _Column:
    oid: int
    name: str
    is_of_the_server: bool
    is_text: bool
    """Or of any other type that could hold a value of a row."""

    @property
    def content(self) -> Content:
        if not self.is_of_the_server or self.name == "enumlabel":
            return Content.VALUE
        listed = (content for content, names in _TEXT_COLUMNS.items() if names.fullmatch(self.name))
        return next(listed, Content.VALUE) if self.is_text else Content.PLAIN


@dataclass(frozen=True)
class _Function:
    name: str


_COLUMNS_QUERY = Query("column_contents", _Column)
_FUNCTIONS_QUERY = Query("application_functions", _Function)


@dataclass(frozen=True)
class Sources:
    catalog: Catalog
    system_views: frozenset[str]
    users_relations: tuple[NamedRelation, ...]
    calls_functions: bool


def sources_of(reader: DataReader, query: Node) -> Sources:
    """Raises NotAllowed for a relation that is not there, so that it leaves no error in the server's log."""
    names = {Name(one.schemaname or None, one.relname) for one in parser.find_all(query, "RangeVar")}
    ((path,),) = reader.own("SELECT pg_catalog.current_schemas(true)::pg_catalog.text[]")
    with reader.connected() as connection:
        known = relations_named(connection, {one.name for one in names})
    relations = {name: found for name in names if (found := _meant_by(name, known, path))}
    for name in (name for name in relations_in(query) if name not in relations):
        elsewhere = " or ".join(one.qualified_name for one in known if one.name == name.name)
        raise NotAllowed(f"there is no {name.name} in database {reader.database}{elsewhere and f', only {elsewhere}'}")
    columns = reader.rows(_COLUMNS_QUERY, oids=[one.oid for one in relations.values()])
    called = sorted({parser.words(call.funcname)[-1] for call in parser.find_all(query, "FuncCall")})
    of_the_server = {column.oid for column in columns if column.is_of_the_server}
    catalog = Catalog(
        {
            name: Columns(tuple((one.name, one.content) for one in columns if one.oid == relation.oid))
            for name, relation in relations.items()
        },
        {one.name for one in reader.rows(_FUNCTIONS_QUERY, names=called)},
        any(one.oid not in of_the_server for one in relations.values()),
    )
    own = {one.oid: one for one in relations.values() if one.oid not in of_the_server or one.kind == "S"}
    views = frozenset(one.name for one in relations.values() if one.oid not in own)
    return Sources(catalog, views, tuple(own.values()), bool(called))


def _meant_by(name: Name, known: list[NamedRelation], path: list[str]) -> NamedRelation | None:
    schemas = [name.schema] if name.schema else path
    return next((one for schema in schemas for one in known if (one.schema, one.name) == (schema, name.name)), None)
