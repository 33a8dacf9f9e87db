"""Deletes crowd out other work, or remove most of a table at once."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.causes.findings.statements import flood_finding, slow_statement
from diagnosis.causes.findings.vacuum_fixes import unless_held, vacuum_fix
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk, Step
from diagnosis.tools.context import table_artifact
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.load_patterns import WriteLoad
from diagnosis.tools.statements.plans import PlanShape
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric

MASS_ROWS, EMPTIED_SHARE = 20_000, 0.3

CHUNK = Chunk(
    name="many deletes",
    content="A mass delete holds its locks to the end, writes WAL for each row, and leaves every row behind as dead.",
    metrics=(Metric.ROWS_DELETED, Metric.DEAD_ROWS),
    steps=(
        *FIND_THE_TIME,
        Step("inspect_write_load", ArtifactType.QUERY, "See whether it crowds others out.", Metric.WRITE_FLOOD),
    ),
)
_FIX = by_hand(
    "delete a few thousand rows at a time from one client, with pauses",
    "the purge takes longer. For a whole period, dropping a partition costs nothing.",
    "other statements get their usual speed back.",
)


def find_deletes(observations: Observations) -> Iterator[Finding]:
    headline = "Deletes crowd out other work"
    for flood in observations.all(WriteLoad):
        if flood.stall and flood.stall.statement.command == "DELETE":
            yield flood_finding(observations, flood, headline, "Deletes", _FIX)
    for cost in (cost for cost in observations.all(StatementCost) if cost.statement.command == "DELETE"):
        shape, statement = observations.about(PlanShape, cost.subject.sibling(ArtifactType.PLAN)), cost.statement
        rows = statement.per_call.rows if statement.calls else shape.plan.root.rows if shape else 0
        if rows >= MASS_ROWS and cost.spends_time:
            reason = f"Each call deletes about {rows:,.0f} rows."
            found = slow_statement(
                cost, "A statement deletes rows by the mass", reason, *_remedies(observations, cost, shape, rows)
            )
            yield replace(
                found,
                victims=_left_behind(observations, shape, rows),
                avoid="run VACUUM FULL afterwards; it blocks every reader.",
            )


def _remedies(observations: Observations, cost: StatementCost, shape: PlanShape | None, rows: float) -> tuple[Fix, ...]:
    """Once the delete has ended, only its dead rows are left to deal with."""
    if not shape or not shape.accesses or not cost.subject.database:
        return (_FIX,)
    table = shape.accesses[0].table.relation
    vacuum = replace(vacuum_fix(cost.subject.database, table.name, table.oid, rows), is_follow_up=True)
    vacuum = unless_held(vacuum, observations, cost.subject.database)
    last_seen = [session for _, sample in observations.window.samples[-1:] for session in sample.sessions]
    is_running = any(session.is_active and session.statement == cost.subject for session in last_seen)
    return (_FIX, vacuum) if is_running or not cost.statement.calls else (vacuum, _FIX)


def _left_behind(observations: Observations, shape: PlanShape | None, rows: float) -> frozenset[Artifact]:
    """The table that lost much of its rows, and the statements that now read through the dead ones."""
    emptied = (
        {a.table.relation.oid: a.table for a in shape.accesses if rows >= EMPTIED_SHARE * a.table.rows} if shape else {}
    )
    plans = [
        other.subject
        for other in observations.all(PlanShape)
        if any(a.table.relation.oid in emptied for a in other.accesses)
    ]
    tables = [table_artifact(table.relation, plan.database) for table in emptied.values() for plan in plans[:1]]
    return frozenset([*tables, *(plan.sibling(ArtifactType.QUERY) for plan in plans)])


KIND = CauseKind(
    "many_deletes",
    CHUNK,
    (),
    find_deletes,
    explains=("table_bloat", "small_buffers", "stale_statistics", "plan_regression"),
)
