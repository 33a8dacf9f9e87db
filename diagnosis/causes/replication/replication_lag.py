"""A standby falls behind a primary that is being written to."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding, advice
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.standbys import ReplicationProgress
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

MIN_SECONDS, MIN_BYTES = 3, 2**26

CHUNK = Chunk(
    name="replication lag",
    content="Lag is WAL that is there and not yet replayed. An idle primary makes none, however old the last replay.",
    metrics=(Metric.WAL_BYTES,),
    steps=tuple(
        Step("inspect_follower", ArtifactType.STANDBY, "See whether sending or replay lags.", metric)
        for metric in (Metric.REPLICATION_DELAY, Metric.REPLICATION_LAG)
    ),
)


def find_lag(observations: Observations) -> Iterator[Finding]:
    for found in (
        found for found in observations.all(ReplicationProgress) if found.subject.type is ArtifactType.STANDBY
    ):
        standby = found.follower
        if standby.delay < MIN_SECONDS and (standby.behind_bytes < MIN_BYTES or found.gained_bytes > 0):
            yield advice(found.subject, f"{found.summary} It has caught up, or is about to.")
            continue
        yield Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=f"The standby {standby.name} is {units.duration(standby.delay)} behind",
            summary=found.summary,
            is_confirmed=True,
            impact=1,
            fixes=(
                by_hand(_cure(found), "its readers see old data until it has caught up.", "the lag falls steadily."),
            ),
            avoid="promote it or drop its slot; it lacks that much of the data.",
        )


def _cure(found: ReplicationProgress) -> str:
    standby = found.follower
    if "pause" in standby.state:
        return "find out who paused replay, and run pg_wal_replay_resume() here"
    if standby.state == "RecoveryApplyDelay":
        return "lower recovery_min_apply_delay, unless this standby is meant to be late"
    if standby.state == "cut off" or (standby.received or 0) - standby.position < standby.behind_bytes / 2:
        return "check the network between the servers, and the WAL receiver in the standby's log"
    if found.is_moving:
        return "write less on the primary, or give the standby faster disks"
    return "on the standby, see whether replay is paused, delayed, or waiting for a long reader"


KIND = CauseKind("replication_lag", CHUNK, (ReplicationProgress,), find_lag)
