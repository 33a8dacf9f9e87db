"""The backups are overdue, damaged or of another cluster, or their WAL archive has a gap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.backup_problems import problems_of, state_of
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.context import ToolContext
from diagnosis.tools.observations import Observations
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor.artifacts import Artifact, ArtifactType
from monitor.backups.status import BACKUPS, BackupStatus
from monitor.errors import CannotSee
from monitor.signals import Metric, Sign
from profiler.symptoms.alert_topics import BACKUP_METRICS

IMPACT = 2
"""As for a stuck archiver: no client suffers yet."""


@dataclass(frozen=True)
class BackupState(Observation):
    repositories: tuple[BackupStatus, ...]
    at: float

    @property
    def summary(self) -> str:
        return " ".join(state_of(one, self.at) for one in self.repositories)

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.FAILS: any(any(problems_of(one, self.at)) for one in self.repositories)})


@tool(ArtifactType.BACKUP)
def inspect_backups(context: ToolContext, backup: Artifact) -> BackupState:
    """Shows what pgBackRest or WAL-G last said of a repository: its backups, its errors and gaps in its archive."""
    _, statuses = context.window.history.latest(BACKUPS, context.window.until) or (0, [])
    if not (own := tuple(one for one in statuses if one.artifact == backup)):
        raise CannotSee("no status of it was recorded")
    state = BackupState(backup, own, context.window.until)
    context.saw(backup, state.summary)
    return state


@cause(
    knowledge=(
        "The archiver knows only that its command succeeded. The tool's own status says whether there is a backup to "
        "restore, and WAL to recover it with."
    ),
    signals=(Metric.BACKUP_AGE,),
    steps=tuple(Step("inspect_backups", ArtifactType.BACKUP, "Read the tool's status.", one) for one in BACKUP_METRICS),
)
def find_failing_backups(observations: Observations) -> Iterator[Finding]:
    for state in observations.all(BackupState, *BACKUP_METRICS):
        if problems := [problem for one in state.repositories for problem in problems_of(one, state.at)]:
            first, *others = sorted(problems, key=lambda one: not one.is_certain)
            yield Finding(
                culprit=state.subject,
                database=None,
                via=state.subject,
                headline=first.headline,
                summary=" ".join(one.summary for one in (first, *others)),
                is_confirmed=first.is_certain,
                impact=IMPACT,
                fixes=(first.fix, *(replace(one.fix, is_follow_up=True) for one in others)),
                avoid=first.avoid,
                variant=first.variant
                if first.variant == "repository" or (first.variant == "overdue" and not others)
                else "",
            )
