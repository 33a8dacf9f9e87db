"""Most sessions are in one wait event, and pgmedic could not trace it to a table or a setting."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, Specificity, cause
from diagnosis.causes.findings.statements import (
    FOLLOW_THE_WAIT,
    stalled_sessions,
)
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import DominantWait
from monitor.signals import Metric, wait_signal


@cause(
    knowledge="When most sessions wait for one thing, that thing is the cause, and not their queries.",
    signals=(wait_signal("IPC"), wait_signal("LWLock"), Metric.ACTIVE_SESSIONS),
    steps=(FOLLOW_THE_WAIT,),
    is_last_resort=True,
)
def find_dominant_waits(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(DominantWait, Metric.STALLED_SESSIONS):
        if found.stall and not found.leads_to:
            wait = found.stall.wait
            title = f"run the query from fewer clients, and look up the wait event {wait} in PostgreSQL's manual"
            if wait == "Lock:advisory":
                title = "hold the advisory lock for less time, or spread the work over more lock keys"
            yield replace(
                stalled_sessions(observations, found, f"Sessions are waiting on {wait}", title),
                is_confirmed=False,
                specificity=Specificity.CIRCUMSTANTIAL,
                variant="lock_wait" if wait.startswith("Lock:") else "wait",
            )
