"""Tiny transactions queue to commit."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import CommitWaits
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, wait_signal

_GATES = {
    "IPC:SyncRep": "the synchronous standby's answer",
    "Lock:object": "the one lock that a NOTIFY takes at commit",
}

CHUNK = Chunk(
    name="commit contention",
    content="Each commit waits for the disk or a standby, however little it wrote. Fewer, larger transactions end it.",
    metrics=(Metric.COMMITS, wait_signal("LWLock"), wait_signal("IO")),
    steps=(Step("inspect_commits", ArtifactType.QUERY, "See what the commits wait for.", Metric.COMMIT_WAITERS),),
)


def find_commit_queues(observations: Observations) -> Iterator[Finding]:
    for crowd in observations.all(CommitWaits):
        if stall := crowd.stall:
            gate = _GATES.get(stall.wait, "the WAL to reach the disk")
            title = "commit many rows at a time, from fewer clients"
            yield Finding(
                culprit=crowd.subject,
                database=crowd.subject.database,
                via=crowd.subject,
                headline="Tiny transactions queue to commit",
                summary=(
                    f"A statement is committed on its own {stall.statement.rate:,.0f} times a second, and on average "
                    f"{units.number(stall.sessions)} sessions wait for {gate}."
                ),
                is_confirmed=True,
                impact=stall.sessions,
                fixes=(by_hand(title, "a change in the application.", "the wait is paid once for each batch."),),
                avoid="switch off fsync or synchronous_commit; a crash would then lose data.",
            )


KIND = CauseKind(
    "commit_contention", CHUNK, (CommitWaits,), find_commit_queues, explains=("many_inserts", "many_deletes")
)
