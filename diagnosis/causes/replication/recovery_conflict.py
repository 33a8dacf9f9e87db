"""Replay and a standby's readers are in each other's way."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.standbys import RecoveryConflicts
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign, error_signal

CHUNK = Chunk(
    name="recovery conflict",
    content="Replay must remove rows or take locks that a reader needs. The reader is cancelled, or replay waits.",
    metrics=(error_signal("40001"),),
    steps=(
        Step("read_recovery_conflicts", ArtifactType.METRIC, "Find the reader.", Metric.RECOVERY_CONFLICTS),
        Step("read_recovery_conflicts", ArtifactType.STANDBY, "Find the reader in replay's way.", Sign.WAITS_FOR_LOCK),
    ),
)


def find_conflicts(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(RecoveryConflicts):
        if found.blamed is None:
            continue
        if found.holds_up_replay:
            title, cost = (
                "end that reader, and give max_standby_streaming_delay a limit",
                "longer readers are cancelled.",
            )
        elif found.reason is None or "row versions" in found.reason:
            title, cost = (
                "shorten the reader, or switch on hot_standby_feedback",
                "with feedback, the primary bloats for as long as it runs.",
            )
        else:
            title, cost = (
                "shorten the reader, or raise max_standby_streaming_delay",
                "the standby falls behind for as long as it waits.",
            )
        yield Finding(
            culprit=found.blamed,
            database=found.blamed.database,
            via=found.subject,
            headline="Replay and this standby's readers are in each other's way",
            summary=found.summary,
            is_confirmed=True,
            impact=1,
            fixes=(by_hand(title, cost, "readers finish, and replay keeps up."),),
            avoid="switch on hot_standby_feedback without watching the primary's dead rows.",
        )


KIND = CauseKind(
    "recovery_conflict", CHUNK, (RecoveryConflicts,), find_conflicts, explains=("replication_lag", "other")
)
