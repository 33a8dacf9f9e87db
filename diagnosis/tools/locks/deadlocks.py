"""Deadlocks, from the log, and from the cycles that were sampled before the server broke them."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import table_names
from monitor.db.reader import Reader
from monitor.errors import CannotSee
from monitor.logs.parse import LogEntry
from monitor.signals import Metric, Sign
from monitor.sql.identity import fingerprint
from monitor.sql.names import Name, outline_of
from monitor.sql.redaction import shown_sql
from monitor.sql.tokens import tokens_of
from profiler.graph.artifact_graph import Edge
from profiler.statements.named_objects import resolve

ENTRIES_READ = 20

_RELATION_LOCK = re.compile(r"(?:on|of) relation (\d+) of database")
_ROW_OF = re.compile(r'in relation "(.*)"')


@dataclass(frozen=True)
class Deadlocks(Observation):
    count: int
    tables: tuple[Artifact, ...]
    """Most often met first."""
    statements: tuple[str, ...]
    """Those that waited for each other, as shown."""
    queries: frozenset[Artifact]
    is_one_and_past: bool
    """The counter can show a deadlock ten seconds after it happened. The log says when that was."""
    referenced: Artifact | None = None
    """The table of a row for which the check of a foreign key waited."""

    @property
    def summary(self) -> str:
        where = (
            f" on {' and '.join(table.name for table in self.tables)}"
            if self.tables
            else ", on tables that were not seen"
        )
        return f"{units.counted(self.count, 'deadlock')}{where}."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.WAITS_FOR_LOCK: self.tables})


@tool(ArtifactType.METRIC)
def read_deadlocks(context: ToolContext, metric: Artifact) -> Deadlocks:
    """Finds the tables on which transactions deadlocked, and the statements that waited for each other."""
    window = context.window
    logged = [entry for entry in window.recent_log if entry.message == "deadlock detected"]
    cycles = [(sample, session) for _, sample in window.samples for session in sample.in_cycles()]
    quoted = [(text, entry.database) for entry in logged[-ENTRIES_READ:] for text in entry.quoted_statements]
    texts = [text for text, _ in quoted] or [session.query for _, session in cycles[-ENTRIES_READ:]]
    oids = [int(oid) for entry in logged[-ENTRIES_READ:] for oid in _RELATION_LOCK.findall(entry.detail)]
    for sample, session in cycles[-ENTRIES_READ:]:
        own = [lock for lock in sample.locks if lock.pid == session.pid and (lock.type == "tuple" or not lock.granted)]
        oids += [lock.relation_oid for lock in own if lock.relation_oid]

    known = [*(entry.database for entry in logged), *(session.database for _, session in cycles)]
    tables: list[Artifact] = []
    for database in context.databases(next(filter(None, known), None)):
        with suppress(CannotSee), context.server(database) as reader:
            names = _tables(reader, logged[-ENTRIES_READ:], oids, texts)
            tables = [Artifact(ArtifactType.TABLE, name, database) for name in names]
        if tables:
            break
    counted = sum(value for _, value in window.series(Metric.DEADLOCKS)) > 0
    count = len(logged) or len({frozenset(s.pid for s in sample.in_cycles()) for sample, _ in cycles}) or counted
    shown = tuple({fingerprint(text): shown_sql(text) for text in texts}.values())[:4]
    is_one_and_past = len(logged) == 1 and not cycles and logged[0].at < window.recorded_since
    sampled = (window.statement(query) for query in {session.statement for _, session in cycles})
    waiting = frozenset(one.artifact for one in (*sampled, *starmap(window.statement_with_text, quoted)) if one)
    checked = {
        name for entry in logged if "FOR KEY SHARE OF x" in entry.context for name in _ROW_OF.findall(entry.context)
    }
    referenced = next((one for one in tables if tokens_of(one.name)[-1].name in checked), None)
    found = Deadlocks(metric, count, tuple(tables), shown, waiting, is_one_and_past, referenced)
    context.saw(metric, found.summary)
    for table in tables:
        context.link(metric, Edge.BLOCKS, table)
        context.saw(table)
    return found


def _tables(reader: Reader, logged: list[LogEntry], oids: list[int], texts: list[str]) -> list[str]:
    named = resolve(reader, tuple(name for text in texts for name in outline_of(text).relations[:1]))
    rows_of = [name for entry in logged for name in _ROW_OF.findall(entry.context)]
    by_name = {relation.name: relation for relation in resolve(reader, tuple(Name(None, name) for name in rows_of))}
    by_name |= {relation.name: relation for relation in named}
    # What the server says was locked outranks what the statements name.
    met = [*oids, *(by_name[name].oid for name in rows_of if name in by_name)] * 2 + [one.oid for one in named]
    names = table_names(reader, set(met))
    return [name for name, _ in Counter(names[oid] for oid in met if oid in names).most_common(2)]
