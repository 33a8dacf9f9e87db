"""A query spends its time waiting for another server's rows, through a foreign table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from diagnosis.causes.findings import Finding, Specificity, cause
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.context import ToolContext
from diagnosis.tools.observations import Observations
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.statements.costs import StatementCost
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.reader import Query, as_array
from monitor.signals import Metric, Sign, Signal
from monitor.sql.names import outline_of
from profiler.graph.artifact_graph import Edge
from profiler.statements.named_objects import resolve


class _ForeignTable(NamedTuple):
    name: str
    is_postgres: bool
    has_estimates: bool


_QUERY = Query("foreign_tables", _ForeignTable)


@dataclass(frozen=True)
class ForeignReads(Observation):
    table: Artifact | None = None
    is_guessed: bool = False
    """postgres_fdw has no statistics of it, and does not ask the other server for estimates."""

    @property
    def summary(self) -> str:
        if self.table is None:
            return "It uses no foreign table."
        guess = " It was never analysed and use_remote_estimate is off, so the planner only guesses its rows."
        return f"It uses the foreign table {self.table.name}.{guess if self.is_guessed else ''}"

    @property
    def signs(self) -> frozenset[Signal]:
        return signs_if({Sign.GOVERNS: self.table})


@tool(ArtifactType.QUERY, needs=Sign.SPENDS_TIME)
def find_foreign_tables(context: ToolContext, query: Artifact) -> ForeignReads:
    """Finds the foreign tables that a statement uses, directly or through a view, and whether they have estimates."""
    with context.server(query.database) as reader:
        named = resolve(reader, outline_of(context.statement(query).text).relations)
        tables = reader.rows(_QUERY, oids=as_array(relation.oid for relation in named))
    if not tables:
        return ForeignReads(query)
    table = Artifact(ArtifactType.TABLE, tables[0].name, query.database)
    found = ForeignReads(query, table, tables[0].is_postgres and not tables[0].has_estimates)
    context.link(query, Edge.READS, table)
    context.saw(table, found.summary)
    return found


@cause(
    knowledge=(
        "A condition, join, ORDER BY or LIMIT that is not sent to the other server is applied here, after all the rows "
        "have come across, 100 at a time. pgmedic never plans such a query, since that would contact the other server."
    ),
    signals=(Metric.SLOW_STATEMENT_LOAD,),
    steps=(
        *FIND_THE_TIME,
        Step("find_foreign_tables", ArtifactType.QUERY, "See whether it reads another server.", Sign.SPENDS_TIME),
    ),
)
def find_foreign_scans(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(ForeignReads):
        cost = observations.about(StatementCost, found.subject)
        if not (cost and cost.spends_time and (table := found.table)):
            continue
        waiting, expect = cost.statement.share_waiting("Extension:"), "far fewer rows come across."
        reason = found.summary + (
            f" It waits for the other server {units.percent(waiting)} of the time." * (waiting > 0)
        )
        check = by_hand(
            "run EXPLAIN (VERBOSE) on the query, and compare its Remote SQL with it: a condition with now() or a "
            "function of your own, an ORDER BY or a LIMIT that is missing there is applied only after the transfer",
            "a change in the application. A larger fetch_size makes fewer round trips.",
            expect,
        )
        estimate = by_hand(
            f"let the planner ask the other server about {table.name}",
            "planning then takes a few round trips.",
            expect,
            f"ALTER FOREIGN TABLE {table.name} OPTIONS (ADD use_remote_estimate 'true')",
        )
        fixes = (estimate, check) if found.is_guessed else (check,)
        yield replace(
            slow_statement(cost, f"A query is slow to fetch the rows of {table.name}", reason, *fixes),
            culprit=table,
            is_confirmed=False,
            specificity=Specificity.CIRCUMSTANTIAL,
            chain=("it most likely fetches many rows, and filters or sorts them here",),
        )
