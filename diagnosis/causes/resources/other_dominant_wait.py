"""One wait that no other kind accounts for holds most sessions."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding, Specificity
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.settings import SettingState
from diagnosis.tools.statements.load_patterns import DominantWait
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign, wait_signal

_CURES = {
    "IPC:SyncRep": (
        "bring the synchronous standby back, or name one that is there in synchronous_standby_names",
        "cancel the waiting commits; each would report success for data that no standby has.",
    ),
    "Lock:advisory": ("hold the advisory lock for less long, or lock finer keys", "end whoever holds it this instant."),
    "Lock:relation": ("take a weaker lock on the table, or take it less often", "end whoever holds it this instant."),
    "LWLock:LockManager": ("let the statement prune its partitions, or give the table fewer indexes", None),
}

CHUNK = Chunk(
    name="dominant wait",
    content="When most sessions wait for one thing, whatever governs that thing is the cause, not their statements.",
    metrics=(wait_signal("IPC"), wait_signal("LWLock"), Metric.ACTIVE_SESSIONS),
    steps=(
        Step("follow_dominant_wait", ArtifactType.QUERY, "Find what governs the wait.", Metric.STALLED_SESSIONS),
        Step("inspect_setting", ArtifactType.SETTING, "See what it is set to.", Sign.GOVERNS),
        Step("inspect_table", ArtifactType.TABLE, "Look at the table that they wait for.", Sign.GOVERNS),
    ),
)


def find_governors(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(DominantWait):
        if stall := found.stall:
            culprit = found.leads_to or found.subject
            state = observations.about(SettingState, culprit)
            title, avoid = _CURES.get(
                stall.wait, (f"send the statement from fewer clients, and look up {stall.wait}", None)
            )
            yield Finding(
                culprit=culprit,
                database=culprit.database,
                via=found.subject,
                headline=f"Sessions are stalled on {stall.wait}",
                summary=f"{found.summary} {f'{state.spelled_for(None, None)}.' if state else ''}".strip(),
                is_confirmed=found.leads_to is not None,
                impact=stall.sessions,
                fixes=(by_hand(title, "a change by whoever owns it.", "the waiters go on at once."),),
                avoid=avoid,
                specificity=Specificity.SPECIFIC if found.leads_to else Specificity.CIRCUMSTANTIAL,
                effect_of=("blocking_session", "deadlock")
                if stall.wait.startswith("Lock:")
                else ("recovery_conflict",),
            )


KIND = CauseKind("other", CHUNK, (DominantWait,), find_governors)
