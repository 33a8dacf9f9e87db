"""The servers have changed roles."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.errors.repeated_errors import RepeatedErrors
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.standbys import Promotion
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric, error_signal

CHUNK = Chunk(
    name="failover",
    content="A new primary has cold caches and empty counters, and the old one refuses the writes still sent to it.",
    metrics=(error_signal("25006"),),
    steps=(Step("inspect_promotion", ArtifactType.DATABASE, "See when it was promoted.", Metric.JUST_PROMOTED),),
)


def find_failovers(observations: Observations) -> Iterator[Finding]:
    for found in (
        found for found in observations.all(Promotion) if observations.shows(found.subject, Metric.JUST_PROMOTED)
    ):
        title = "make sure that the old primary takes no writes, point every client here, and run ANALYZE"
        yield _finding(found.subject, "This server has just become the primary", found.summary, title)
    for storm in (storm for failures in observations.all(RepeatedErrors) for storm in failures.errors):
        if storm.named.artifact.type is ArtifactType.DATABASE:
            summary = f"This server is a standby, and clients send it writes. {storm.summary}"
            yield _finding(storm.named.artifact, "Writes go to a standby", summary, "point the writers at the primary")


def _finding(database: Artifact, headline: str, summary: str, title: str) -> Finding:
    return Finding(
        culprit=database,
        database=database.name,
        via=database,
        headline=headline,
        summary=summary,
        is_confirmed=True,
        impact=20,
        fixes=(by_hand(title, "clients reconnect.", "every write reaches the one primary."),),
        avoid="promote a second server, or judge indexes and vacuum by a new primary's empty counters.",
    )


KIND = CauseKind("failover", CHUNK, (), find_failovers, explains=("error_storm",))
