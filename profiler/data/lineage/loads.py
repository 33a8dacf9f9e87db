"""The statements that fill one table from others."""

import re
from dataclasses import dataclass, replace

from sqlglot import exp

from monitor.collectors.base import Target
from monitor.db.connection import OWN_MARK, Query
from monitor.sql.redaction import sql_without_passwords, without_comments
from profiler.data.lineage.parsing import DIALECT, parse
from profiler.statements.reading_form import parseable
from profiler.statements.syntax import Unparsed

_QUERY_START = re.compile(r"(?i)(?:\(\s*)*\b(?:select|with)\b")
_AFTER_QUERY = re.compile(r"(?is)\s+(?:on\s+conflict|returning)\b.*")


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
        insert = parse(text)
    except Unparsed:
        return None
    if not isinstance(insert, exp.Insert) or not isinstance(insert.expression, exp.Query):
        return None
    table = insert.this.this if isinstance(insert.this, exp.Schema) else insert.this
    alias = table.args.get("alias")
    listed = insert.this.expressions if isinstance(insert.this, exp.Schema) else alias.columns if alias else []
    head_end = max(name.meta["end"] for name in insert.this.find_all(exp.Identifier))
    if (start := _QUERY_START.search(text, head_end + 1)) is None:
        return None
    query = text[start.start() :]
    if insert.args.get("conflict") or insert.args.get("returning"):
        query = _AFTER_QUERY.sub("", query)
    if ctes := insert.args.get("with_"):
        query = f"{ctes.sql(DIALECT)} {query}"
    return Insertion(table.db or None, table.name, tuple(name.name for name in listed), query)
