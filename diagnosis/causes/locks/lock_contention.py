"""Many sessions take turns at a lock on one table."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.statements import (
    FOLLOW_THE_WAIT,
    stalled_sessions,
)
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import DominantWait
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign, wait_signal

_FIXES = {
    "Lock:relation": "take a weaker lock on {}, or take it less often",
    "LWLock:LockManager": "let the query prune the partitions of {}, or give that table fewer indexes",
}


@cause(
    knowledge="The lock keeps changing hands, so the cause is how the table is locked, and not any single holder.",
    signals=(wait_signal("LWLock"), Metric.ACTIVE_SESSIONS),
    steps=(
        FOLLOW_THE_WAIT,
        Step("inspect_table", ArtifactType.TABLE, "Look at the table that they wait for.", Sign.GOVERNS),
    ),
)
def find_contended_tables(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(DominantWait, Metric.STALLED_SESSIONS):
        if found.stall and found.stall.wait in _FIXES and (table := found.leads_to):
            title = _FIXES[found.stall.wait].format(table.name)
            yield replace(
                stalled_sessions(observations, found, f"Sessions queue for a lock on {table.name}", title),
                avoid="terminate the current holder; the next in line takes its place.",
            )
