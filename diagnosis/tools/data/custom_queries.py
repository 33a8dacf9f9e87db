"""Runs a query that came from a language model or a runbook."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from psycopg import errors

from diagnosis.config import Share
from diagnosis.tools.context import ToolContext
from diagnosis.tools.data.query_sources import Sources, sources_of
from diagnosis.tools.data.sensitivity import Content, output_contents
from diagnosis.tools.registry import Observation, signs_if
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, session_artifact
from monitor.collectors.settings import may_hold_secret
from monitor.data.reader import DataReader
from monitor.db.catalog import relations_named
from monitor.db.guard.references import query_references
from monitor.db.guard.rules import Purpose
from monitor.db.reader import Query
from monitor.errors import NotAllowed, QueryFailed
from monitor.signals import Sign
from monitor.sql import parser
from monitor.sql.parser import Node
from monitor.sql.redaction import body_without_literals, definition_without_literals, without_passwords
from monitor.sql.tokens import as_subquery
from profiler.graph.artifact_graph import Edge

MAX_COUNTED, MAX_ROWS, MAX_SECONDS = 1000, 200, 5
MAX_ROW_LENGTH = 50_000
ROWS_SUMMED_UP, MAX_CELL_LENGTH = 5, 200
"""For a report."""
HIDDEN = "?"
RELATION_TYPES = {"r": ArtifactType.TABLE, "p": ArtifactType.TABLE, "v": ArtifactType.VIEW, "m": ArtifactType.VIEW,
          "i": ArtifactType.INDEX, "I": ArtifactType.INDEX, "S": ArtifactType.SEQUENCE}  # fmt: skip

_TIME = re.compile(r"\d{4}-\d\d-\d\d(T[\d:.+-]+)?|(-?\d+ (year|mon|day)s? ?)*(-?\d+:\d\d:[\d.]+)?")
_STRING_SETTINGS = """
    SELECT name, ARRAY[setting, boot_val, reset_val] FROM pg_settings WHERE vartype = 'string' UNION ALL
    SELECT split_part(pair, '=', 1), ARRAY[substr(pair, strpos(pair, '=') + 1)]
    FROM pg_db_role_setting, unnest(setconfig) AS pair"""
_LEAST_SECRET_LENGTH = 8
"""A shorter value, such as "on", is masked only where it is the whole of a setting's cell."""

Row = tuple[Any, ...]


@dataclass(frozen=True)
class _StatementKey:
    key: str


_KEYS_QUERY = Query("statement_keys", _StatementKey)


@dataclass(frozen=True)
class CustomQuery(Observation):
    count: str
    """A sentence on how many rows it returns, or on why it cannot run."""
    sources: Sources | None = None
    """None if it could not run."""
    columns: tuple[str, ...] = ()
    contents: tuple[Content, ...] = ()
    rows: tuple[Row, ...] = ()

    def shown(self, share: Share) -> list[list[str]]:
        return [[_shown(*pair, share) for pair in zip(row, self.contents, strict=True)] for row in self.rows]

    def _first_rows(self, share: Share, between: str) -> Iterator[list[str]]:
        for row in self.shown(share)[:ROWS_SUMMED_UP]:
            yield [f"{name}{between}{cell[:MAX_CELL_LENGTH]}" for name, cell in zip(self.columns, row, strict=True)]

    @property
    def lines(self) -> tuple[str, ...]:
        """For the report, and never for a prompt."""
        return tuple("; ".join(row) for row in self._first_rows("rows", ": "))

    @property
    def summary(self) -> str:
        rows = self._first_rows("shapes", "=") if self.sources and not self.sources.catalog.reads_rows else ()
        return " ".join([self.count, *(f"({', '.join(row)})" for row in rows)])

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.RETURNS_ROWS: self.rows})


def _shown(cell: Any, content: Content, share: Share) -> str:
    if cell is None:
        return "NULL"
    if share != "rows" and content in (Content.AGGREGATE, Content.VALUE):
        is_figure = isinstance(cell, int | float) or (isinstance(cell, str) and _TIME.fullmatch(cell))
        if not (share == "aggregates" and content is Content.AGGREGATE and is_figure):
            return HIDDEN
    if isinstance(cell, list):
        return f"[{', '.join(_shown(one, content, share) for one in cell)}]"
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    if share != "rows" and content in (Content.SQL, Content.BODY):
        text = definition_without_literals(text) if content is Content.SQL else body_without_literals(text)
    return " ".join(without_passwords(text).split())


def run_custom_query(context: ToolContext, subject: Artifact, sql: str) -> CustomQuery:
    database = (
        subject.name if subject.type is ArtifactType.DATABASE else subject.database or context.target.home_database
    )
    reader, query = DataReader(context.target.server, database), as_subquery(sql)
    if subject.type is ArtifactType.DATABASE:
        context.start_from(subject)
    try:
        query_references(query)
        with reader.connected():
            found = _answer(reader, subject, query)
            named = dict(_objects_named(reader, found))
    except NotAllowed as refusal:
        return CustomQuery(subject, f"It cannot run: {str(refusal).rstrip('.')}.")
    except QueryFailed as failure:
        return CustomQuery(subject, f"It cannot run: {reason_of(failure, query)}.")
    context.saw(subject)
    own = [one for one in (found.sources.users_relations if found.sources else ()) if one.kind in RELATION_TYPES]
    # One count says nothing about any one of several relations.
    note = found.count if len(own) == 1 else ""
    read = {Artifact(RELATION_TYPES[one.kind], one.qualified_name, database): note for one in own}
    for artifact, seen in (read | _existing(context, named)).items():
        if artifact != subject:
            context.link(subject, Edge.READS, artifact)
        context.saw(artifact, seen)
    return found


def reason_of(failure: QueryFailed, sql: str) -> str:
    """The server's message can quote a row's value, even as if it were a name. So it keeps only what the SQL has."""
    if failure.sqlstate.startswith(("42", "0A")) or failure.is_timeout:
        return re.sub(r'"([^"]*)"', lambda name: name[0] if name[1] in sql else HIDDEN, str(failure).rstrip("."))
    try:
        return f"{errors.lookup(failure.sqlstate).__name__} (SQLSTATE {failure.sqlstate})"
    except KeyError:
        return f"SQLSTATE {failure.sqlstate}"


def _answer(reader: DataReader, subject: Artifact, query: str) -> CustomQuery:
    (tree,) = parser.parse(query)
    _require_no_secret_by_name(tree)
    sources = sources_of(reader, tree)
    ((count, texts),) = reader.guarded(
        f"""SELECT count(*), (array_agg(text) FILTER (WHERE length(text) <= {MAX_ROW_LENGTH}))[:{MAX_ROWS}]
            FROM (SELECT to_json(q.*)::text FROM ({query}) AS q LIMIT {MAX_COUNTED}) AS answer (text)""",
        MAX_SECONDS,
        Purpose.INSPECT,
    )
    said = f"It returns {units.counted(count, 'row')}{' or more' if count == MAX_COUNTED else ''}."
    if not texts:
        return CustomQuery(subject, said, sources)
    # As pairs, since several outputs can have one name.
    records = [json.loads(text, object_pairs_hook=list) for text in texts]
    columns = tuple(name for name, _ in records[0])
    contents = output_contents(tree, sources.catalog, len(columns))
    rows = [tuple(cell for _, cell in record) for record in records]
    if Content.SETTING in contents or (sources.system_views and Content.VALUE in contents):
        settings = reader.own(_STRING_SETTINGS)
        secrets = {one for name, values in settings for one in values if one and may_hold_secret(name)}
        rows = [tuple(_without_secret(*pair, secrets) for pair in zip(row, contents, strict=True)) for row in rows]
    return CustomQuery(subject, said, sources, columns, contents, tuple(rows))


def _require_no_secret_by_name(query: Node) -> None:
    """An application's own setting is in no list, so its value could not be recognised in a result."""
    for call in parser.find_all(query, "FuncCall"):
        name = call.args[0].a_const.sval.sval if call.args else ""
        if parser.words(call.funcname)[-1] == "current_setting" and (not name or may_hold_secret(name)):
            raise NotAllowed("that setting may hold a secret: read pg_settings, which shows the others")


def _without_secret(cell: Any, content: Content, secrets: set[str]) -> Any:
    if isinstance(cell, list | tuple):
        return [_without_secret(one, content, secrets) for one in cell]
    if not isinstance(cell, str) or content not in (Content.SETTING, Content.VALUE):
        return cell
    if content is Content.SETTING and cell in secrets:
        return HIDDEN
    name, equals, _ = cell.partition("=")
    if content is Content.SETTING and equals and may_hold_secret(name):
        return f"{name}={HIDDEN}"
    for secret in (one for one in secrets if len(one) >= _LEAST_SECRET_LENGTH):
        cell = cell.replace(secret, HIDDEN)
    return cell


def _existing(context: ToolContext, named: dict[Artifact, str]) -> dict[Artifact, str]:
    """A query can make up a pid or a query's id."""
    real = {session_artifact(one.pid) for _, sample in context.window.samples for one in sample.sessions}
    keys, home = {one.artifact.name for one in context.window.workload}, context.target.statements_home
    if any(one.type in (ArtifactType.SESSION, ArtifactType.QUERY) for one in named):
        with context.target.server.read(home.database if home else None) as reader:
            for pid, key in reader.run("SELECT pid, to_json(a) ->> 'query_id' FROM pg_stat_activity AS a"):
                real.add(session_artifact(pid))
                keys.add(key)
            keys |= {one.key for one in reader.rows(_KEYS_QUERY, schema=home.schema)} if home else set()
    return {
        one: note
        for one, note in named.items()
        if (one.type is not ArtifactType.SESSION or one in real)
        and (one.type is not ArtifactType.QUERY or one.name in keys)
    }


def _objects_named(reader: DataReader, found: CustomQuery) -> Iterator[tuple[Artifact, str]]:
    """The relations, sessions and queries in the result, each with its row."""
    if not (found.sources and found.sources.system_views):
        return
    notes: dict[str, str] = {}
    for row in reversed(found.shown("shapes")):
        cells = list(zip(found.columns, row, strict=True))
        note = f"A query gave ({', '.join(f'{name}={cell[:MAX_CELL_LENGTH]}' for name, cell in cells)})."
        for (name, cell), content in zip(cells, found.contents, strict=True):
            if content is not Content.PLAIN:
                continue
            notes[cell] = note
            if name.endswith("pid") and cell.isdigit():
                yield session_artifact(int(cell)), note
            elif name in ("queryid", "query_id") and cell.lstrip("-").isdigit():
                yield Artifact(ArtifactType.QUERY, cell, reader.database), note
    with reader.connected() as connection:
        known = relations_named(connection, {cell.rpartition(".")[2].strip('"') for cell in notes})
    for one in known:
        seen = notes.get(one.qualified_name) or notes.get(one.name)
        if seen and one.kind in RELATION_TYPES and one.schema not in ("pg_catalog", "information_schema"):
            yield Artifact(RELATION_TYPES[one.kind], one.qualified_name, reader.database), seen
