"""The statements that fill one table from others."""

from dataclasses import dataclass, replace

from monitor.collectors.base import Target
from monitor.db.connection import OWN_MARK, Query
from monitor.sql import parser
from monitor.sql.parser import InvalidSql
from monitor.sql.redaction import sql_without_passwords
from monitor.sql.tokens import find_phrase, text_of, tokens_of, without_comments
from profiler.statements.reading_form import parseable


@dataclass(frozen=True)
class RecordedLoad:
    key: str
    text: str
    calls: int
    rows: int


@dataclass(frozen=True)
class Insertion:
    """An INSERT … SELECT, taken apart."""

    schema: str | None
    table: str
    columns: tuple[str, ...]
    """Empty when it fills them in their order."""
    query: str


_LOADS_QUERY = Query("loading_statements", RecordedLoad)


def read_loads(target: Target, database: str) -> list[RecordedLoad]:
    """The server reads its whole file of texts for this."""
    if (home := target.statements_home) is None:
        return []
    with target.server.read(home.database) as reader:
        loads = reader.rows(_LOADS_QUERY, schema=home.schema, database=database)
    return [replace(one, text=sql_without_passwords(one.text)) for one in loads if OWN_MARK not in one.text]


def insertion_in(statement: str) -> Insertion | None:
    text = parseable(without_comments(statement))
    try:
        (insert,) = parser.parse(text)
    except (InvalidSql, ValueError):
        return None
    if parser.type_of(insert) != "InsertStmt" or not insert.HasField("select_stmt"):
        return None
    if insert.select_stmt.select_stmt.values_lists:
        return None
    tokens = tokens_of(text)
    into = find_phrase(tokens, "insert into", depth=0) or 0
    ctes, rest = tokens[:into], tokens[into : find_phrase(tokens, "on conflict", "returning", depth=0)]
    start = find_phrase(rest, "select", "with", "table") or 0
    while start and rest[start - 1].word == "(":
        start -= 1
    query = f"{text_of(text, ctes)} {text_of(text, rest[start:])}".strip()
    columns = tuple(column.res_target.name for column in insert.cols)
    return Insertion(insert.relation.schemaname or None, insert.relation.relname, columns, query)
