"""Many sessions want the same few rows."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import RowLockWaits
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, wait_signal

CHUNK = Chunk(
    name="row contention",
    content="The lock changes hands many times a second, so no one holder is at fault. The table's hot rows are.",
    metrics=(Metric.BLOCKED_SESSIONS, wait_signal("Lock")),
    steps=(Step("inspect_row_waits", ArtifactType.QUERY, "Find the table that they crowd on.", Metric.ROW_WAITERS),),
)


def find_hot_rows(observations: Observations) -> Iterator[Finding]:
    for crowd in observations.all(RowLockWaits):
        if crowd.stall and (table := crowd.leads_to):
            waiters = units.number(crowd.stall.sessions)
            fix = by_hand(
                f"cap the clients that write {table.name} at a few, and commit right after the write",
                "they queue in the pool. For good: spread a hot row over several, or take jobs with SKIP LOCKED.",
                "fewer waiters at once, and as many writes or more.",
            )
            yield Finding(
                culprit=table,
                database=table.database,
                via=crowd.subject,
                headline=f"Sessions queue for the same rows of {table.name}",
                summary=f"On average {waiters} sessions wait for rows of {table.name} that keep changing hands.",
                is_confirmed=True,
                impact=crowd.stall.sessions,
                fixes=(fix,),
                avoid="end whoever holds the row this instant; the next in line takes its place.",
            )


KIND = CauseKind(
    "row_contention", CHUNK, (RowLockWaits,), find_hot_rows, explains=("commit_contention", "many_inserts")
)
