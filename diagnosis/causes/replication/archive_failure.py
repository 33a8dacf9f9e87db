"""WAL is not being archived, so it piles up, and point-in-time recovery cannot go past it."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.wal import ArchiverState
from monitor.artifacts import ArtifactType
from monitor.signals import Metric


@cause(
    knowledge="It is reported when the last attempt to archive was a failure, or the queue does not drain.",
    signals=(Metric.DISK_USED,),
    steps=(Step("inspect_archiver", ArtifactType.METRIC, "See whether it fails or is slow.", Metric.ARCHIVE_STUCK),),
)
def find_stuck_archiver(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(ArchiverState, Metric.ARCHIVE_STUCK):
        if not found.is_stuck:
            yield advice(found.subject, found.summary)
            continue
        name = found.setting.name
        title = f"make {name} faster, or write less WAL"
        if found.is_unset or found.archiver.is_last_try_failed:
            title = (
                f"set {name}, and reload"
                if found.is_unset
                else f"run {name} by hand as the server's user, and fix the error that it reports"
            )
        yield Finding(
            culprit=found.setting,
            database=None,
            via=found.setting,
            headline="WAL is not being archived",
            summary=found.summary,
            is_confirmed=True,
            impact=2,
            fixes=(by_hand(title, "none.", "the archiver catches up by itself."),),
            avoid="delete WAL files, or archive with a command that does nothing; the archive would have a gap.",
        )
