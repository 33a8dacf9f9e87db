"""A program outside PostgreSQL takes the CPU, the disk or the memory."""

from collections.abc import Iterator

from diagnosis.findings import CauseKind, Finding, advice
from diagnosis.fixes import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.ledger import Ledger
from diagnosis.tools.host.resources import Competitor
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

STEADY_SHARE = 0.5

CHUNK = Chunk(
    name="external load",
    content="Statements that do their usual work, and all take longer, are victims of something else on the host.",
    metrics=(Metric.OUTSIDE_CPU, Metric.HOST_CPU, Metric.HOST_IO_WAIT, Metric.HOST_MEMORY),
    steps=(
        Step("inspect_process", ArtifactType.PROCESS, "See what it takes, and how steadily.", Metric.OUTSIDE_SHARE),
    ),
)


def find_competitors(ledger: Ledger) -> Iterator[Finding]:
    for found in ledger.all(Competitor):
        outsider = found.outsider
        if found.readings < STEADY_SHARE * found.readings_since or found.subject != outsider.artifact:
            yield advice(
                found.subject,
                f"{outsider.name} (pid {found.subject.name}) took much of the host's {outsider.resource} for a moment.",
            )
            continue
        title = (
            f"ask the owner of {outsider.name} (pid {found.subject.name}) to stop it, or to run it with nice and ionice"
        )
        yield Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=f"{outsider.name} takes the host's {outsider.resource} from PostgreSQL",
            summary=found.summary,
            is_confirmed=True,
            impact=2 * outsider.share,
            fixes=(by_hand(title, "its own work is late.", "statements get their usual speed back at once."),),
            avoid="tune or end the statements that it slows.",
        )


KIND = CauseKind("external_load", CHUNK, (Competitor,), find_competitors)
