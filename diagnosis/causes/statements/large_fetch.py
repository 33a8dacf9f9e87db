"""A statement returns, or skips over, far more than a client can use."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.plans import PlanShape
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, wait_signal
from monitor.sql.classification import FETCHES
from monitor.workload.statements import BULKY_ROWS

MIN_ROWS_PER_SECOND = 50_000
BULKY_BYTES = 2**20
_WIDE_TYPES = ("text", "bytea", "json", "jsonb", "xml", "character varying")

CHUNK = Chunk(
    name="large fetch",
    content="No index helps a statement that wants every row. A deep OFFSET reads all the rows that it skips.",
    metrics=(Metric.ROWS_READ, wait_signal("Client")),
    steps=FIND_THE_TIME,
)


def find_large_fetches(observations: Observations) -> Iterator[Finding]:
    for cost in observations.all(StatementCost):
        statement, shape = cost.statement, observations.about(PlanShape, cost.subject.sibling(ArtifactType.PLAN))
        if statement.command not in FETCHES or statement.is_chore or not cost.spends_time:
            continue
        rows, cure = statement.per_call.rows, "fetch only the rows and columns that are used, a page at a time by key"
        if rows >= BULKY_ROWS and (cost.is_heavy or rows * statement.rate >= MIN_ROWS_PER_SECOND):
            reason = f"Each call returns {units.counted(rows, 'row')}."
        elif shape and shape.plan.form.has_offset and _skips_most(cost, shape):
            reason = f"Each call reads and throws away all the rows before its OFFSET, to return {units.number(rows)}."
            cure = "page by key, as in WHERE id > the last one seen, in place of OFFSET"
        elif shape and cost.is_heavy and (size := rows * _wide_bytes(shape)) >= BULKY_BYTES:
            reason = f"Each call returns about {units.size(size)} of large values, in {units.counted(rows, 'row')}."
        elif cost.is_heavy and statement.share_waiting("Client:ClientWrite") >= 0.5:
            reason = "It spends its time sending rows to a client that cannot take them as fast."
        else:
            continue
        fix = by_hand(cure, "a change in the application.", "each call reads about as much as it shows.")
        yield replace(
            slow_statement(cost, "A statement fetches far too much", reason, fix),
            avoid="add an index; it wants all these rows.",
        )


def _skips_most(cost: StatementCost, shape: PlanShape) -> bool:
    return cost.statement.is_wasteful or (cost.is_heavy and shape.plan.root.type == "Limit")


def _wide_bytes(shape: PlanShape) -> float:
    """What a row keeps out of line, where a column that may hold it is returned."""
    returned = {output.rpartition(".")[2] for output in shape.plan.root.fields.get("Output", ())}
    return sum(
        sum(part.toast_bytes for part in table.parts) / max(1, table.rows)
        for table in (access.table for access in shape.accesses)
        if any(column.type in _WIDE_TYPES and name in returned for name, column in table.columns.items())
    )


KIND = CauseKind("large_fetch", CHUNK, (StatementCost,), find_large_fetches, explains=("temp_spill", "small_buffers"))
