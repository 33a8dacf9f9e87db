"""WAL is not being archived, so it piles up and no backup can be restored past this point."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding, advice
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.wal import ArchiverState
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

CHUNK = Chunk(
    name="archive failure",
    content="Only a failure with no success after it counts, or a queue that does not drain.",
    metrics=(Metric.DISK_USED,),
    steps=(Step("inspect_archiver", ArtifactType.METRIC, "See whether it fails or is slow.", Metric.ARCHIVE_STUCK),),
)


def find_stuck_archiver(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(ArchiverState):
        if not found.is_stuck:
            yield advice(found.subject, found.summary)
            continue
        name = found.setting.name
        title = f"make {name} faster, or write less WAL"
        if found.is_unset or found.archiver.is_last_try_failed:
            title = (
                f"set {name}, and reload"
                if found.is_unset
                else f"run {name} by hand as the server's user, and mend what it reports"
            )
        yield Finding(
            culprit=found.setting,
            database=None,
            via=found.setting,
            headline="WAL is not being archived",
            summary=found.summary,
            is_confirmed=True,
            impact=2,
            fixes=(by_hand(title, "none.", "the archiver works off its queue by itself."),),
            avoid="delete WAL files, or set it to a command that does nothing; the backups would have a hole.",
        )


KIND = CauseKind("archive_failure", CHUNK, (ArchiverState,), find_stuck_archiver)
