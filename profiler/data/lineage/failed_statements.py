"""Turns a statement that failed into a check that fails for the same reason, and writes nothing."""

import re
from contextlib import suppress

from monitor.data.checks import only_running
from monitor.errors import CannotSee
from monitor.logs.parse import LogEntry
from monitor.sql.classification import command_of
from monitor.sql.names import outline_of
from monitor.sql.tokens import parameter_numbers, replace_parameters, without_comments
from profiler.data.lineage.columns import Lineage
from profiler.data.lineage.datasets import Dataset, Key, quoted
from profiler.data.lineage.loads import insertion_in
from profiler.statements.reading_form import reading_form

MISSING_COLUMN = re.compile(r'column "?(?:[^" ]+\.)?(.*?)"?(?: of relation "(.*?)")? does not exist')
_NOT_NULL = re.compile(r'^null value in column "(.*?)"')
_KEY = re.compile(
    r'violates (?:unique|foreign key) constraint "(.*?)"|could not create unique index "(.*?)"'
    r"|duplicate rows|a second time"
)


def is_worth_tracing(entry: LogEntry) -> bool:
    """The values that a client sends itself have no lineage."""
    is_plain_query = not outline_of(entry.statement).writes and not parameter_numbers(entry.statement)
    return entry.is_failed_load or (
        entry.is_about_data and (is_plain_query or bool(MISSING_COLUMN.match(entry.message)))
    )


def check_for(lineage: Lineage, entry: LogEntry) -> str | None:
    statement = without_comments(entry.statement)
    if (parameters := parameter_numbers(statement)) and not MISSING_COLUMN.match(entry.message):
        lineage.gaps[entry.statement_artifact.id] = "A load failed, and cannot be tested without its parameters."
        return None
    statement = replace_parameters(statement, dict.fromkeys(parameters, "NULL"))
    with suppress(CannotSee):
        if (missing := MISSING_COLUMN.match(entry.message)) and missing[2]:
            names = [name for name in outline_of(statement).relations if name.name == missing[2]]
            table = lineage.find(names[0].schema, names[0].name) if names else None
            return f"SELECT 1 FROM {table.name} AS t WHERE t.{quoted(missing[1])} IS NULL AND false" if table else None
        refreshed = outline_of(statement).relations if command_of(statement) == "REFRESH" else ()
        if refreshed and (view := lineage.find(refreshed[0].schema, refreshed[0].name)):
            return _against(lineage, view, tuple(view.columns), view.definition or "", entry.message)
        if (insertion := insertion_in(statement)) and (table := lineage.find(insertion.schema, insertion.table)):
            count = len(lineage.parse(insertion.query).outputs)
            return _against(
                lineage, table, (insertion.columns or tuple(table.columns))[:count], insertion.query, entry.message
            )
        return only_running(reading_form(statement).sql)
    return None


def _against(lineage: Lineage, target: Dataset, columns: tuple[str, ...], query: str, message: str) -> str:
    rows = f"({query}) AS new ({', '.join(map(quoted, columns))})"
    if (null := _NOT_NULL.match(message)) and null[1] in columns:
        return f"SELECT 1 FROM {rows} WHERE new.{quoted(null[1])} IS NULL"
    if violated := _KEY.search(message):
        name = violated[1] or violated[2]
        keys = (key for key in target.keys if (key.name in (name, quoted(name)) if name else key.kind != "f"))
        if (key := next(keys, None)) and set(key.columns) <= set(columns):
            listed = target.listed(key.columns, "new.")
            if key.parent is None:
                return _repeated_keys(lineage, target, key, rows)
            pairs = zip(key.columns, key.parent_columns, strict=True)
            same = " AND ".join(f"parent.{quoted(theirs)} = new.{quoted(own)}" for own, theirs in pairs)
            found = f"SELECT FROM {key.parent} AS parent WHERE {same}"
            return f"SELECT {listed} FROM {rows} WHERE ({listed}) IS NOT NULL AND NOT EXISTS ({found})"
    return only_running(query)


def _repeated_keys(lineage: Lineage, target: Dataset, key: Key, rows: str) -> str:
    """Stored rows count only where the load repeats none of its own, since it may have begun by deleting them."""
    listed = target.listed(key.columns)

    def among(source: str) -> str:
        return f"SELECT {listed} FROM {source} WHERE ({listed}) IS NOT NULL GROUP BY {listed} HAVING count(*) > 1"

    if not target.is_table or lineage.reader.guarded(f"{among(rows)} LIMIT 1", lineage.target.data.check_timeout):
        return among(rows)
    return among(f"(SELECT {listed} FROM {rows} UNION ALL SELECT {listed} FROM {target.name}) AS both_sides")
