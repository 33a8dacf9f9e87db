"""From findings to root causes: each needs an evidence path, and none may be explained by another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from diagnosis.causes.findings import CauseKind, Finding, Specificity
from diagnosis.causes.precedence import RANKS_LAST, explains, names_for
from diagnosis.search.certainty import with_certainty
from diagnosis.tools.observations import Observations
from monitor.artifacts import Artifact, ArtifactType, metric_artifact


@dataclass(frozen=True)
class Cause:
    kind: str
    finding: Finding
    evidence: tuple[Artifact, ...]
    is_current: bool = True
    """The readings that led to it had not stopped by the window's end."""


def supported(kind: str, finding: Finding, observations: Observations) -> Cause | None:
    path = observations.scene.graph.evidence_path(finding.via, finding.culprit, observations.inspected())
    if not path:
        return None
    description = observations.description
    behind = [
        s for s in (*description.symptoms, *description.hints) if (s.subject or metric_artifact(s.metric)) in path
    ]
    is_current = not finding.is_over and (not behind or any(s.is_current for s in behind))
    return Cause(kind, with_certainty(finding, path, observations), tuple(path), is_current)


def judge(kinds: Sequence[CauseKind], observations: Observations) -> list[Cause]:
    """Runs every kind's test on the observations so far."""
    findings = ((kind.name, finding) for kind in kinds for finding in kind.test(observations))
    return [cause for kind, finding in findings if (cause := supported(kind, finding, observations))]


def advice_of(causes: Sequence[Cause]) -> list[Cause]:
    """None about an object that a cause's evidence passes."""
    involved = {
        step for cause in causes if cause.finding.specificity < Specificity.ADVICE for step in cause.evidence[1:]
    }
    return [c for c in causes if c.finding.specificity is Specificity.ADVICE and c.finding.culprit not in involved]


def roots_of(causes: Sequence[Cause]) -> list[Cause]:
    """Worst first, one for each kind and object, and none that another explains."""
    causes = [cause for cause in causes if cause.finding.specificity < Specificity.ADVICE]

    def accounts_for(root: Cause, effect: Cause) -> bool:
        statements = {step for step in root.evidence if step.type is ArtifactType.QUERY}
        meets = not {root.finding.via, *root.finding.victims, *statements}.isdisjoint(effect.evidence)
        if not meets and root.finding.is_over and effect.is_current:
            return False
        if meets and root.finding.specificity != effect.finding.specificity:
            return root.finding.specificity < effect.finding.specificity
        names = (names_for(one.kind, one.finding.variant) for one in (root, effect))
        return root.finding.is_confirmed and explains(*names, on_same_object=meets)

    def is_explained(effect: Cause) -> bool:
        return any(accounts_for(root, effect) and not accounts_for(effect, root) for root in causes)

    merged: dict[tuple[str, Artifact], Cause] = {}
    for cause in sorted((cause for cause in causes if not is_explained(cause)), key=_rank):
        first = merged.setdefault((cause.kind, cause.finding.culprit), cause)
        if first is not cause:
            more = cause.finding.impact if cause.finding.via != first.finding.via else 0
            finding = replace(first.finding, impact=first.finding.impact + more)
            merged[cause.kind, cause.finding.culprit] = replace(first, finding=finding)
    return sorted(merged.values(), key=_rank)


def _rank(cause: Cause) -> tuple[bool, bool, float]:
    return cause.kind in RANKS_LAST, not cause.finding.is_confirmed, -cause.finding.impact


def unexplained(causes: Sequence[Cause], observations: Observations) -> list[Artifact]:
    """The objects of the measured symptoms that no cause or advice has touched."""
    touched = {one for cause in causes for one in (*cause.evidence, *cause.finding.victims)}
    subjects = (symptom.subject or metric_artifact(symptom.metric) for symptom in observations.description.symptoms)
    return [subject for subject in dict.fromkeys(subjects) if subject not in touched]
