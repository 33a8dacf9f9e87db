"""A program outside PostgreSQL takes the CPU, the disk or the memory."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding, advice
from diagnosis.fixes.fix import by_hand
from diagnosis.fixes.measures import OutsideLoadEnds
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.host import CompetingProcess
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

_EFFECTS = (Metric.OUTSIDE_SHARE, Metric.SLOW_STATEMENT_LOAD)

CHUNK = Chunk(
    name="external load",
    content=(
        "Statements that do their usual work, and all take longer, are victims of something else on the host. "
        "Another program is a cause only while sessions measurably wait for what it takes."
    ),
    metrics=(Metric.OUTSIDE_CPU, Metric.HOST_CPU, Metric.HOST_IO_WAIT, Metric.HOST_MEMORY),
    steps=(
        Step("inspect_process", ArtifactType.PROCESS, "See what it takes, and how steadily.", Metric.OUTSIDE_SHARE),
    ),
)


def find_competitors(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(CompetingProcess):
        outsider = found.outsider
        if not found.is_steady or not outsider.delay.hurts(outsider.resource) or found.subject != outsider.artifact:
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
            headline=_headline(observations, found),
            summary=found.summary,
            is_confirmed=True,
            impact=outsider.delay.waiting * outsider.share,
            is_over=found.is_over,
            measure=OutsideLoadEnds(program=outsider.name),
            # It explains slowness alone, and whatever it explains is dropped. So it explains none of the other causes.
            ranks_last=True,
            fixes=(by_hand(title, "its own work is late.", "statements get their usual speed back at once."),),
            avoid="tune or end the statements that it slows.",
        )


def _headline(observations: Observations, found: CompetingProcess) -> str:
    """As the only cause found it gives the title, which must still lead with a symptom that is not its doing."""
    takes = f"{'took' if found.is_over else 'takes'} the host's {found.outsider.resource} from PostgreSQL"
    others = (symptom.summary for symptom in observations.description.symptoms if symptom.metric not in _EFFECTS)
    if other := next(others, None):
        return f"{other}; {found.outsider.name} also {takes}"
    return f"{found.outsider.name} {takes}"


KIND = CauseKind("external_load", CHUNK, (CompetingProcess,), find_competitors)
