"""What a rule must know of a statement's tables and functions to keep its meaning."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from monitor.db.reader import Query, Reader

_OIDS = """
    SELECT name, pg_catalog.to_regclass(name)::pg_catalog.oid::pg_catalog.int8
    FROM pg_catalog.unnest(%s::pg_catalog.text[]) AS name"""


@dataclass(frozen=True)
class TableFacts:
    """Its columns' names have no quotes. It may be a view."""

    oid: int
    is_one_heap: bool
    types: dict[str, str]
    not_null: list[str]
    indexed: list[str]
    keys: list[list[str]]
    """Unique, and never NULL. The primary key comes first."""


@dataclass(frozen=True)
class FunctionFacts:
    name: str
    is_aggregate: bool
    is_volatile: bool
    returns_set: bool


_TABLES_QUERY, _FUNCTIONS_QUERY = Query("rewrite_tables", TableFacts), Query("rewrite_functions", FunctionFacts)


def read_tables(reader: Reader, names: Collection[str], search_path: str) -> Mapping[str, TableFacts]:
    """By their names as the statement spells them."""
    with reader.attempt(undo=True):
        reader.set("search_path", search_path)
        oids = {name: oid for name, oid in reader.run(_OIDS, (sorted(names),)) if oid}
    tables = {table.oid: table for table in reader.rows(_TABLES_QUERY, oids=list(oids.values())) if table.types}
    return {name: tables[oid] for name, oid in oids.items() if oid in tables}


def read_functions(reader: Reader, names: Collection[str]) -> Mapping[str, FunctionFacts]:
    return {function.name: function for function in reader.rows(_FUNCTIONS_QUERY, names=sorted(names))}
