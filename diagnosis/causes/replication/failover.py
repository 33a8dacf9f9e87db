"""A standby was promoted, or clients still write to a server that is now a standby."""

from collections.abc import Iterator

from diagnosis.causes.findings import FAILING_WRITES, Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.repeated_errors import repeated_errors
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.standbys import Promotion
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric, error_signal


@cause(
    knowledge="A new primary has cold caches and empty counters, and the old one refuses the writes still sent to it.",
    signals=(error_signal("25006"),),
    steps=(Step("inspect_promotion", ArtifactType.DATABASE, "See when it was promoted.", Metric.JUST_PROMOTED),),
)
def find_failovers(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(Promotion, Metric.JUST_PROMOTED):
        title = "make sure that the old primary takes no writes, point every client here, and run ANALYZE"
        yield _finding(observations, found.subject, "This server has just become the primary", found.summary, title)
    for error in repeated_errors(observations):
        if error.named.artifact.type is ArtifactType.DATABASE:
            summary = f"This server is a standby, and clients send it writes. {error.summary}"
            yield _finding(
                observations,
                error.named.artifact,
                "Writes go to a standby",
                summary,
                "point the writers at the primary",
            )


def _finding(observations: Observations, database: Artifact, headline: str, summary: str, title: str) -> Finding:
    return Finding(
        culprit=database,
        database=database.name,
        via=database,
        headline=headline,
        summary=summary,
        is_confirmed=True,
        impact=FAILING_WRITES * observations.size.load_scale,
        fixes=(by_hand(title, "clients reconnect.", "all writes go to the new primary."),),
        avoid="promote a second server, or trust index and vacuum statistics yet; a new primary's start at zero.",
    )
