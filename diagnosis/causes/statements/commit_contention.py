"""Many tiny transactions wait for their commits."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import quoted
from diagnosis.tools.statements.load_patterns import CommitWaits
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, wait_signal

_GATES = {
    "IPC:SyncRep": "the synchronous standby",
    "Lock:object": "the server-wide lock that NOTIFY takes at commit",
}


@cause(
    knowledge=(
        "Each commit waits for the disk or a standby, however little it wrote. The fix is fewer, larger transactions."
    ),
    signals=(Metric.COMMITS, wait_signal("LWLock"), wait_signal("IO")),
    steps=(Step("inspect_commits", ArtifactType.QUERY, "See what the commits wait for.", Metric.COMMIT_WAITERS),),
)
def find_commit_queues(observations: Observations) -> Iterator[Finding]:
    for crowd in observations.all(CommitWaits, Metric.COMMIT_WAITERS):
        if stall := crowd.stall:
            gate = _GATES.get(stall.wait, "the WAL to reach the disk")
            title = "commit many rows at a time, from fewer clients"
            yield Finding(
                culprit=crowd.subject,
                database=crowd.subject.database,
                via=crowd.subject,
                headline=f"Commits of tiny transactions keep {units.counted(stall.sessions, 'session')} waiting",
                summary=(
                    f"{quoted(stall.statement)} is committed on its own {stall.statement.rate:,.0f} times a second, "
                    f"and on average {units.number(stall.sessions)} sessions wait for {gate}."
                ),
                is_confirmed=True,
                impact=stall.sessions,
                fixes=(
                    by_hand(
                        title, "a change in the application.", "one wait for each batch, instead of one for each row."
                    ),
                ),
                avoid="turn off fsync or synchronous_commit; a crash would then lose data.",
            )
