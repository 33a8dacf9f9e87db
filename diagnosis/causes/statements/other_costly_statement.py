"""A statement keeps the server busy, and no narrower fault was found in it."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import CauseKind, Finding, Specificity
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.changes import StatementChanges
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.plans import PlanShape
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

CHUNK = Chunk(
    name="costly statement",
    content="With nothing else found, name the change that came with the slowdown, or else the costliest plan node.",
    metrics=(Metric.SLOW_STATEMENT_LOAD, Metric.POSTGRES_CPU),
    steps=FIND_THE_TIME,
)
# Under these, any statement is slow.
_SERVER_WIDE = (
    "external_load",
    "large_insert",
    "many_inserts",
    "many_deletes",
    "checkpoint_storm",
    "small_buffers",
    "commit_contention",
    "row_contention",
    "recovery_conflict",
)


def find_costly_statements(observations: Observations) -> Iterator[Finding]:
    for cost in observations.all(StatementCost):
        if not cost.is_heavy or not observations.shows(cost.subject, Metric.SLOW_STATEMENT_LOAD):
            continue
        plan = cost.subject.sibling(ArtifactType.PLAN)
        if not observations.has_tried(plan) and cost.has_plan:
            continue
        shape, changes = observations.about(PlanShape, plan), observations.about(StatementChanges, cost.subject)
        where = f"Its plan spends most in {shape.costliest_node.label}." if shape else "Its plan was not seen."
        culprit, title = (
            cost.subject,
            "ask its owner whether it must run so often, and run EXPLAIN (ANALYZE, BUFFERS) on a copy",
        )
        if changes and changes.newest:
            culprit, title = changes.newest, f"undo the change to {changes.newest.name}, if it came with the slowdown"
            where = f"It used to be faster, and {changes.listing}"
        fix = by_hand(title, "a change by its owner.", "the server has that time back.")
        yield replace(
            slow_statement(cost, "One statement keeps the server busy", f"No known fault was found. {where}", fix),
            culprit=culprit,
            is_confirmed=False,
            specificity=Specificity.LAST_RESORT,
            effect_of=_SERVER_WIDE,
        )


KIND = CauseKind("other", CHUNK, (StatementCost,), find_costly_statements)
