"""What writes the temporary files, the log, the WAL, and a table that grows."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.relations import RELATIONS
from monitor.db.catalog import split_name
from monitor.db.reader import Query, Reader
from monitor.logs.parse import LogEntry
from monitor.sql.redaction import shortened_sql
from monitor.sql.tokens import find_phrase, has_phrase, split_at, text_of, tokens_of
from monitor.workload.statements import StatementLoad
from profiler.space.usage import SpaceUsage
from profiler.statements.named_objects import written_relation
from profiler.window import Window

QUOTED_LENGTH = 120
MAX_WRITERS = 10
RARE_SHARE = 0.1
"""Of the rows that were inserted. A table of which fewer are deleted, or read, is only written to."""
MANY_RECORDS = 30
"""Of WAL for one row. It takes one for the table and about one for each index."""
LARGE_ROW_BYTES = 2**13
ORPHAN_FACTOR = 2
"""Large objects for each row that could refer to one. Both counts are estimates."""
SKIP_UNCHANGED = "have that statement leave out the rows that would not change, with WHERE … IS DISTINCT FROM"
_FILLING = ("INSERT", "COPY FROM", "UPDATE", "MERGE")


class _Trigger(NamedTuple):
    relation: str
    name: str
    body: str


class _Turnover(NamedTuple):
    inserted: float
    deleted: float
    rows_read: float


class _Reference(NamedTuple):
    relation: str
    name: str
    rows: float
    objects: float


@dataclass(frozen=True)
class Source:
    """Why something takes so much space."""

    clause: str
    culprit: Artifact | None = None
    """Where that is not the table itself."""
    remedy: str = ""


_TRIGGERS_QUERY = Query("triggers_naming", _Trigger)
_TURNOVER_QUERY = Query("table_turnover", _Turnover)
_REFERENCES_QUERY = Query("large_object_columns", _Reference)
_LOGS_ALL = {"log_statement": "all", "log_min_duration_statement": "0 ?(ms)?"}
_LOGGED_BY = {
    r"duration: [\d.]+ ms +plan:": "auto_explain.log_min_duration",
    r"duration: [\d.]+ ms +\w": "log_min_duration_statement",
    r"duration: ": "log_duration",
    r"statement: |execute ": "log_statement",
    r"connection (received|authenticated|authorized)": "log_connections",
    r"disconnection: ": "log_disconnections",
    r"temporary file: ": "log_temp_files",
    r"automatic \w+ (vacuum )?(of|to)": "log_autovacuum_min_duration",
    r"process \d+ (still waiting|acquired)": "log_lock_waits",
    r"AUDIT: ": "pgaudit.log",
    r"plan:": "debug_print_plan",
}


def temp_file_writer(window: Window, usage: SpaceUsage) -> StatementLoad | None:
    """The statement whose process has most of them open, or else the one that was counted writing most."""
    open_files = [one for one in usage.files if one.kind == "temporary files"]
    if largest := max(open_files, key=lambda one: one.size_bytes, default=None):
        sightings = (sample.by_pid.get(largest.pid or 0) for _, sample in reversed(window.samples))
        if (session := next(filter(None, sightings), None)) and (statement := window.statement(session.statement)):
            return statement
    return max((one for one in window.workload if one.temp_bytes), key=lambda one: one.temp_bytes, default=None)


def wal_writer(window: Window) -> Source | None:
    """The statement that writes most of what the statements were counted writing."""
    heaviest = max(window.workload, key=lambda one: one.wal_bytes, default=None)
    if not heaviest or 2 * heaviest.wal_bytes <= sum(one.wal_bytes for one in window.workload):
        return None
    each, rows = units.size(heaviest.wal_bytes / heaviest.calls), units.counted(heaviest.per_call.rows, "row")
    clause = f"`{shortened_sql(heaviest.text, QUOTED_LENGTH)}` writes {each} of WAL for {rows} in each call"
    if heaviest.wal_records < MANY_RECORDS * max(heaviest.rows, heaviest.calls):
        return Source(clause)
    if has_phrase(heaviest.text, "do update"):
        clause += ": ON CONFLICT DO UPDATE locks each row that exists, which writes WAL even if its WHERE says no"
        remedy = "insert with ON CONFLICT DO NOTHING, and update only the rows that need it in a statement of their own"
    else:
        clause += f", in {heaviest.wal_records / heaviest.calls:,.0f} records"
        remedy = "see what else each call writes: triggers, cascades, indexes, large values or row locks"
    return Source(clause, heaviest.artifact, remedy)


def large_object_leak(reader: Reader, database: str | None) -> Source | None:
    columns = reader.rows(_REFERENCES_QUERY)
    if not columns or columns[0].objects < ORPHAN_FACTOR * (rows := sum(column.rows for column in columns)):
        return None
    first, name = columns[0], f"{columns[0].relation}.{columns[0].name}"
    clause = (
        f"there are about {first.objects:,.0f} large objects, and only {rows:,.0f} rows in the columns that can refer "
        f"to one, such as {name}: deleting a row, or replacing its value, does not delete its large object"
    )
    remedy = (
        f"list the large objects of database {database} that no row refers to with vacuumlo --dry-run, and remove "
        f"them with vacuumlo. To stop the leak, put the extension lo's trigger lo_manage({first.name}) on "
        f"{first.relation}"
    )
    return Source(clause, Artifact(ArtifactType.COLUMN, name, database) if len(columns) == 1 else None, remedy)


def table_writer(reader: Reader, window: Window, table: Artifact) -> Source | None:
    """The statement that adds most rows to it, or else a trigger whose function inserts into it."""
    (counted,) = reader.rows(_TURNOVER_QUERY, name=table.name)
    is_kept, is_unread = (count < RARE_SHARE * counted.inserted for count in (counted.deleted, counted.rows_read))
    unused = f", and its rows are hardly ever {'read or ' if is_unread else ''}deleted" if is_kept else ""
    purge = f"delete the old rows of {table.name} on a schedule, or partition it by time" if is_kept else ""

    def fills_it(text: str) -> bool:
        return bool((written := written_relation(reader, text)) and written.qualified_name == table.name)

    own = (one for one in window.workload if one.artifact.database == table.database and one.command in _FILLING)
    for statement in sorted(own, key=lambda one: -one.wal_bytes)[:MAX_WRITERS]:
        if fills_it(statement.text):
            text = f"`{shortened_sql(statement.text, QUOTED_LENGTH)}`"
            if not _is_mostly_updated(window, table):
                return Source(f"{text} writes to it{unused}", None, purge)
            if statement.updates_in_bulk:
                clause = f"{text} rewrites {statement.per_call.rows:,.0f} rows in each call, changed or not"
                return Source(f"{clause}, and each old version stays until vacuum", statement.artifact, SKIP_UNCHANGED)
            if statement.wal_bytes < LARGE_ROW_BYTES * statement.rows:
                return Source(f"{text} updates its rows, and each old version stays until vacuum")
            each = units.size(statement.wal_bytes / max(1, statement.rows))
            clause = f"{text} stores {each} anew for each row that it updates, and the old version stays until vacuum"
            remedy = "have that statement skip the rows and the large values that have not changed"
            return Source(clause, statement.artifact, remedy)
    for trigger in reader.rows(_TRIGGERS_QUERY, name=split_name(reader, table.name)[-1]):
        if any(map(fills_it, _inserts_in(trigger.body))):
            clause = f"the trigger {trigger.name} on {trigger.relation} writes to it{unused}"
            if not (is_kept and is_unread):
                return Source(clause, None, purge)
            remedy = (
                f"find out what should read {table.name}. If that is gone, as after an interrupted pg_repack or "
                f"migration, drop the trigger {trigger.name} on {trigger.relation}, and then that table"
            )
            culprit = Artifact(ArtifactType.TRIGGER, f"{trigger.relation}.{trigger.name}", table.database)
            return Source(clause, culprit, remedy)
    return Source(unused.removeprefix(", and "), None, purge) if is_kept else None


def _is_mostly_updated(window: Window, table: Artifact) -> bool:
    slices = (one for _, one in window.recorded(RELATIONS) if one.database == table.database)
    return sum(t.updated - t.inserted for one in slices for t in one.tables if t.name == table.name) > 0


def _inserts_in(body: str) -> list[str]:
    parts = split_at(tokens_of(body), ";")
    return [text_of(body, part[start:]) for part in parts if (start := find_phrase(part, "insert into")) is not None]


def logging_setting(window: Window, tuned: Mapping[str, str]) -> Source | None:
    """The one that makes most of the recorded log's text or, with none recorded, one that logs every statement."""
    written = Counter[str | None]()
    for entry in window.recent_log:
        written[_setting_behind(entry)] += len(entry.message) + len(entry.detail) + len(entry.statement)
    if name := next((name for name, size in written.most_common(1) if 2 * size > written.total()), None):
        values = ", ".join(f"{label} = {value}" for label, value in tuned.items() if label.split()[0] == name)
        return Source(f"{values or name} writes most of its new lines", setting_artifact(name))
    for name, words in () if window.log else _LOGS_ALL.items():
        if re.fullmatch(words, tuned.get(name, "")):
            return Source(f"{name} = {tuned[name]} logs every statement", setting_artifact(name))
    return None


def _setting_behind(entry: LogEntry) -> str | None:
    if entry.severity.startswith("DEBUG"):
        return "log_min_messages"
    found = (name for words, name in _LOGGED_BY.items() if entry.severity == "LOG" and re.match(words, entry.message))
    return next(found, None)
