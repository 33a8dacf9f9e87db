"""A program outside PostgreSQL uses up the CPU, the disk or the memory."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.fixes.measures import OutsideLoadEnds
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.host import CompetingProcess
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

_EFFECTS = (Metric.OUTSIDE_SHARE, Metric.SLOW_STATEMENT_LOAD)


@cause(
    knowledge=(
        "When queries do their usual work and all take longer, something else on the host is slowing them. Another "
        "program is a cause only while sessions measurably wait for the resource that it uses."
    ),
    signals=(Metric.OUTSIDE_CPU, Metric.HOST_CPU, Metric.HOST_IO_WAIT, Metric.HOST_MEMORY),
    steps=(Step("inspect_process", ArtifactType.PROCESS, "See what it uses, and for how long.", Metric.OUTSIDE_SHARE),),
)
def find_competitors(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(CompetingProcess, Metric.OUTSIDE_SHARE):
        program = found.program
        if not found.is_steady or not program.delay.hurts(program.resource) or found.subject != program.artifact:
            yield advice(
                found.subject,
                f"{program.name} (pid {found.subject.name}) took much of the host's {program.resource} for a moment.",
            )
            continue
        title = (
            f"ask the owner of {program.name} (pid {found.subject.name}) to stop it, or to run it with nice and ionice"
        )
        yield Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=_headline(observations, found),
            summary=found.summary,
            is_confirmed=True,
            impact=program.delay.waiting * program.share,
            is_over=found.is_over,
            measure=OutsideLoadEnds(program=program.name),
            fixes=(by_hand(title, "that program's work is delayed.", "queries return to their usual speed at once."),),
            avoid="tune or cancel the queries that it slows.",
        )


def _headline(observations: Observations, found: CompetingProcess) -> str:
    """If it is the only cause, this is the report's title, which must start with any symptom that it does not
    explain."""
    takes = f"{'took' if found.is_over else 'takes'} the host's {found.program.resource} away from PostgreSQL"
    others = (symptom.summary for symptom in observations.description.symptoms if symptom.metric not in _EFFECTS)
    if other := next(others, None):
        return f"{other}; {found.program.name} also {takes}"
    return f"{found.program.name} {takes}"
