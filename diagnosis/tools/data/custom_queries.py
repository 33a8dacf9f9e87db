"""Runs a query that came from a language model or a runbook."""

import json
import re
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.data.quoting import plain_outputs
from diagnosis.tools.registry import Observation, signs_if
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.data.reader import DataReader
from monitor.db.catalog import NamedRelation, relations_named
from monitor.db.guard.references import query_references
from monitor.errors import NotAllowed, QueryFailed
from monitor.signals import Sign
from monitor.sql import parser
from monitor.sql.names import relations_in
from monitor.sql.redaction import masked_statement, without_passwords
from monitor.sql.tokens import as_subquery
from profiler.graph.artifact_graph import Edge

MAX_ROWS, MAX_SECONDS = 1000, 5
ROWS_SHOWN, MAX_ROW_LENGTH, MAX_CELL_LENGTH = 5, 20_000, 200
_ONE_WORD = re.compile(r"[\w.:+/-]{1,130}")
_STATEMENT_COLUMNS = ("query", "indexdef", "definition", "state", "backend_type")
RELATION_TYPES = {"r": ArtifactType.TABLE, "p": ArtifactType.TABLE, "v": ArtifactType.VIEW, "m": ArtifactType.VIEW,
          "i": ArtifactType.INDEX, "I": ArtifactType.INDEX, "S": ArtifactType.SEQUENCE}  # fmt: skip

Row = dict[str, object]


@dataclass(frozen=True)
class CustomQuery(Observation):
    count: str
    rows: tuple[Row, ...] = ()
    """The first few rows."""
    is_about_the_server: bool = False
    """It reads the catalog and the statistics, and none of the users' data."""
    plain_outputs: frozenset[str] | None = None

    @property
    def lines(self) -> tuple[str, ...]:
        """For the report, and never for a prompt."""
        return tuple(
            without_passwords("; ".join(f"{name}: {str(cell)[:MAX_CELL_LENGTH]}" for name, cell in row.items()))
            for row in self.rows
        )

    @property
    def summary(self) -> str:
        shown = self.rows if self.is_about_the_server else ()
        return " ".join([self.count, *(_without_values(row, self.plain_outputs) for row in shown)])

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.RETURNS_ROWS: self.rows})


def _without_values(row: Row, plain: frozenset[str] | None) -> str:
    def shown(name: str, cell: object) -> object:
        if plain is not None and name.lower() not in plain:
            return "?"
        if cell is None or isinstance(cell, int | float):
            return cell
        if name in _STATEMENT_COLUMNS:
            return masked_statement(str(cell))[:MAX_CELL_LENGTH]
        return cell if isinstance(cell, str) and _ONE_WORD.fullmatch(cell) else "?"

    return f"({', '.join(f'{name}={shown(name, cell)}' for name, cell in row.items())})"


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
            read = _relations_in(reader, query)
            is_about_the_server = bool(read) and all(map(_is_of_the_server, read))
            count, rows = _first_rows(reader, query)
            plain = plain_outputs(query)
            named = _relations_among(reader, rows, plain) if is_about_the_server else []
    except NotAllowed as refusal:
        return CustomQuery(subject, f"It cannot run: {str(refusal).rstrip('.')}.")
    except QueryFailed as failure:
        # The server's message can quote a value, in more ways than redaction knows.
        reason = str(failure).rstrip(".") if failure.sqlstate == "42703" else f"SQLSTATE {failure.sqlstate}"
        return CustomQuery(subject, f"It cannot run: {reason}.")
    said = f"It returns {units.counted(count, 'row')}{' or more' if count == MAX_ROWS else ''}."
    found = CustomQuery(subject, said, rows, is_about_the_server, plain)
    context.saw(subject)
    own = {one.qualified_name: one for one in read if not _is_of_the_server(one)}.values()
    # One count says nothing about any one of several relations.
    for relation, note in [*((one, said if len(own) == 1 else None) for one in own), *named]:
        if relation.kind in RELATION_TYPES and (
            one := Artifact(RELATION_TYPES[relation.kind], relation.qualified_name, database)
        ):
            if one != subject:
                context.link(subject, Edge.READS, one)
            if note:
                context.saw(one, note)
    return found


def _is_of_the_server(relation: NamedRelation) -> bool:
    return relation.schema in ("pg_catalog", "information_schema") or relation.name == "pg_stat_statements"


def _relations_in(reader: DataReader, query: str) -> list[NamedRelation]:
    """An example from a manual names tables that are not here, and must not leave an error in the server's log."""
    tables = relations_in(*parser.parse(query))
    with reader.connected() as connection:
        known = relations_named(connection, {table.name for table in tables})
    found = []
    for table in tables:
        if not (meant := [one for one in known if one.name == table.name and table.schema in (None, one.schema)]):
            raise NotAllowed(f"there is no {table.name} in database {reader.database}")
        found += meant
    return found


def _first_rows(reader: DataReader, query: str) -> tuple[int, tuple[Row, ...]]:
    ((count, texts),) = reader.guarded(
        f"""WITH answer AS MATERIALIZED (SELECT * FROM ({query}) AS q LIMIT {MAX_ROWS})
            SELECT (SELECT count(*) FROM answer), ARRAY(
                SELECT text FROM (SELECT to_json(answer.*)::text FROM answer LIMIT {ROWS_SHOWN}) AS first (text)
                WHERE length(text) <= {MAX_ROW_LENGTH})""",
        MAX_SECONDS,
        is_trusted=False,
    )
    return count, tuple(json.loads(text) for text in texts)


def _relations_among(
    reader: DataReader, rows: tuple[Row, ...], plain: frozenset[str] | None
) -> list[tuple[NamedRelation, str]]:
    """The relations named in the rows, each with its row."""
    cells = {cell: row for row in reversed(rows) for cell in row.values() if isinstance(cell, str)}
    with reader.connected() as connection:
        known = relations_named(connection, {cell.rpartition(".")[2].strip('"') for cell in cells})
    return [
        (one, f"A query gave {_without_values(row, plain)}.")
        for one in known
        if not _is_of_the_server(one) and (row := cells.get(one.qualified_name) or cells.get(one.name))
    ]
