"""From findings to root causes: each needs an evidence path, and none may be explained by another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from diagnosis.causes.findings import CauseKind, Finding, Specificity
from diagnosis.causes.precedence import RANKS_LAST, explains, names_for
from diagnosis.search.certainty import MINOR_SHARE, with_certainty, with_share_judged
from diagnosis.search.shares import with_share
from diagnosis.tools.observations import Observations
from monitor.artifacts import Artifact, ArtifactType, metric_artifact
from profiler import graph_library as nx


@dataclass(frozen=True)
class Cause:
    kind: str
    finding: Finding
    evidence: tuple[Artifact, ...]
    is_current: bool = True
    """The readings that led to it had not stopped by the window's end."""
    accounts_for: frozenset[Artifact] = frozenset()
    """Its evidence after the alert, and its victims. A root also has those of every finding that it explains."""
    effects: tuple[str, ...] = ()
    """The headlines of the confirmed findings about other objects that it explains, the nearest first."""


def supported(kind: str, finding: Finding, observations: Observations) -> Cause | None:
    path = observations.inputs.graph.evidence_path(finding.via, finding.culprit, observations.inspected())
    if not path:
        return None
    description = observations.description
    behind = [
        s for s in (*description.symptoms, *description.hints) if (s.subject or metric_artifact(s.metric)) in path
    ]
    is_current = not finding.is_over and (not behind or any(s.is_current for s in behind))
    finding = with_certainty(finding, path, observations)
    return Cause(kind, finding, tuple(path), is_current, frozenset([*path[1:], *finding.victims]))


def judge(kinds: Sequence[CauseKind], observations: Observations) -> list[Cause]:
    """Runs every kind's test on the observations so far."""
    graph, causes = observations.inputs.graph, []
    for kind in kinds:
        for finding in _judged_by_share([with_share(one, observations) for one in kind.test(observations)]):
            if cause := supported(kind.name, finding, observations):
                # Several of its kind's metrics may lead to it, and its evidence path passes only one.
                metrics = (metric for metric in map(metric_artifact, kind.chunk.signals) if metric in graph)
                more = {metric for metric in metrics if not cause.accounts_for.isdisjoint(graph.leads(metric))}
                causes.append(replace(cause, accounts_for=cause.accounts_for | more))
    return causes


def _judged_by_share(findings: list[Finding]) -> Iterator[Finding]:
    """They are all of one kind. One that accounts for little of a slow query's time is no cause of that."""

    def query_of(finding: Finding) -> Artifact | None:
        return finding.blames.query if finding.blames else None

    shares: dict[Artifact | None, dict[Artifact, float]] = defaultdict(dict)
    for finding in findings:
        shares[query_of(finding)][finding.culprit] = finding.explains or 0
    for finding in findings:
        if finding.explains is None:
            yield finding
        elif finding.explains >= MINOR_SHARE or not finding.blames:
            yield with_share_judged(finding, sum(shares[query_of(finding)].values()))


def advice_of(causes: Sequence[Cause]) -> list[Cause]:
    """None about an object that a cause's evidence passes."""
    involved = {
        step for cause in causes if cause.finding.specificity < Specificity.ADVICE for step in cause.evidence[1:]
    }
    return [c for c in causes if c.finding.specificity is Specificity.ADVICE and c.finding.culprit not in involved]


def roots_of(causes: Sequence[Cause]) -> list[Cause]:
    """Worst first, one for each kind and object, and none that another explains."""
    causes = [cause for cause in causes if cause.finding.specificity < Specificity.ADVICE]
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(causes)))
    for (one, root), (other, effect) in permutations(enumerate(causes), 2):
        if _outranks(root, effect) and not _outranks(effect, root):
            graph.add_edge(one, other)

    merged: dict[tuple[str, Artifact], Cause] = {}
    for place in sorted((place for place in graph if not graph.in_degree(place)), key=lambda at: _rank(causes[at])):
        cause = causes[place]
        first = merged.get((cause.kind, cause.finding.culprit), cause)
        more = cause.finding.impact if cause.finding.via != first.finding.via else 0
        explained = (causes[other].accounts_for for other in (place, *nx.descendants(graph, place)))
        effects = [causes[other] for other in nx.bfs_tree(graph, place) if other != place]
        elsewhere = [one.finding for one in effects if not _is_on_same_object(cause, one)]
        merged[cause.kind, cause.finding.culprit] = replace(
            first,
            finding=_with_effects(replace(first.finding, impact=first.finding.impact + more), effects),
            accounts_for=first.accounts_for.union(*explained),
            effects=tuple(dict.fromkeys([*first.effects, *(one.headline for one in elsewhere if one.is_confirmed)])),
        )
    return sorted(merged.values(), key=_rank)


def _with_effects(finding: Finding, effects: Sequence[Cause]) -> Finding:
    for effect in (one.finding for one in effects):
        if effect.as_effect and effect.as_effect not in finding.summary:
            summary = f"{finding.summary} {effect.as_effect}"
            finding = replace(finding, summary=summary, fixes=(*finding.fixes, *effect.fixes[:1]))
    return finding


def _is_on_same_object(root: Cause, effect: Cause) -> bool:
    queries = {step for step in root.evidence if step.type is ArtifactType.QUERY}
    return not {root.finding.via, *root.finding.victims, *queries}.isdisjoint(effect.evidence)


def _outranks(root: Cause, effect: Cause) -> bool:
    on_same_object = _is_on_same_object(root, effect)
    if not on_same_object and root.finding.is_over and effect.is_current:
        return False
    if on_same_object and root.finding.specificity != effect.finding.specificity:
        return root.finding.specificity < effect.finding.specificity
    names = (names_for(one.kind, one.finding.variant) for one in (root, effect))
    is_believed = root.finding.is_confirmed or root.finding.is_estimate or not effect.finding.is_confirmed
    return is_believed and explains(*names, on_same_object=on_same_object)


def _rank(cause: Cause) -> tuple[bool, bool, float]:
    return cause.kind in RANKS_LAST, not cause.finding.is_confirmed, -cause.finding.impact


def unexplained(causes: Sequence[Cause], observations: Observations) -> list[Artifact]:
    """The objects of the measured symptoms that no cause or advice has touched."""
    touched = {one for cause in causes for one in (*cause.evidence, *cause.finding.victims)}
    subjects = (symptom.subject or metric_artifact(symptom.metric) for symptom in observations.description.symptoms)
    return [subject for subject in dict.fromkeys(subjects) if subject not in touched]
