"""Sorts one diagnosis' causes into separate problems, and says which alerts each explains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from diagnosis.causes.findings import cause_kinds
from diagnosis.search.root_causes import Cause
from monitor.alerting.alerts import Alert
from monitor.artifacts import Artifact, ArtifactType, metric_artifact
from monitor.signals import Metric
from profiler import graph_library as nx
from profiler.description import Description
from profiler.symptoms.alert_scope import BACKGROUND_METRICS, Scope, scope_of
from profiler.symptoms.alert_topics import metrics_named_by
from profiler.symptoms.detection import Symptom

_RAISED_BY_SLOW_QUERIES = {Metric.HOST_CPU, Metric.HOST_IO_WAIT, Metric.ACTIVE_SESSIONS, Metric.BLOCKS_READ}
_OBJECT_LABELS = {
    "relname": ArtifactType.TABLE,
    "indexrelname": ArtifactType.INDEX,
    "slot_name": ArtifactType.SLOT,
    "mountpoint": ArtifactType.MOUNT,
    "queryid": ArtifactType.QUERY,
    "pid": ArtifactType.SESSION,
}

CauseKey = tuple[str, Artifact]


def key_of(cause: Cause) -> CauseKey:
    return cause.kind, cause.finding.culprit


def identity_of(symptom: Symptom) -> tuple[str, Artifact | None]:
    return symptom.rule, symptom.subject


def is_alert_for(symptom: Symptom, alert: Alert) -> bool:
    """It is our own rule's alert, for that very object."""
    subject, labels = symptom.subject, alert.labels
    named = (subject.id, subject.database) if subject else (None, None)
    return alert.name == symptom.rule and (labels.get("object"), labels.get("datname")) == named


def symptoms_by_cause(causes: Sequence[Cause], description: Description) -> dict[CauseKey, list[Symptom]]:
    """Where several causes reach a symptom's object, it goes to those whose kind is known to produce it."""
    found: dict[CauseKey, list[Symptom]] = {key_of(cause): [] for cause in causes}
    for symptom in (*description.symptoms, *description.hints):
        reaching = [
            cause for cause in causes if (symptom.subject or metric_artifact(symptom.metric)) in cause.accounts_for
        ]
        candidates = reaching or (causes if symptom.subject is None else ())
        for cause in [cause for cause in candidates if symptom.metric in _metrics_of(cause.kind)] or reaching:
            found[key_of(cause)].append(symptom)
    return found


@cache
def _metrics_of(kind: str) -> frozenset[str]:
    return frozenset(str(metric) for one in cause_kinds() if one.name == kind for metric in one.chunk.metrics)


@dataclass(frozen=True, eq=False)
class Problem:
    """Causes that share a symptom, worst first."""

    causes: list[Cause]
    symptoms: list[Symptom]

    @property
    def is_current(self) -> bool:
        return any(cause.is_current for cause in self.causes)

    @property
    def is_confirmed(self) -> bool:
        return any(cause.finding.is_confirmed for cause in self.causes)

    @cached_property
    def _artifacts(self) -> frozenset[Artifact]:
        return frozenset().union(*(cause.accounts_for | {cause.finding.culprit} for cause in self.causes))

    @cached_property
    def _metrics(self) -> set[str]:
        metrics = {str(symptom.metric) for symptom in self.symptoms}.union(*(_metrics_of(c.kind) for c in self.causes))
        return metrics | _RAISED_BY_SLOW_QUERIES if Metric.SLOW_STATEMENT_LOAD in metrics else metrics

    @cached_property
    def _is_wrong_data(self) -> bool:
        return any(cause.finding.harm for cause in self.causes)

    @cached_property
    def _affects_clients(self) -> bool:
        slows_a_query = any(artifact.type is ArtifactType.QUERY for artifact in self._artifacts)
        is_background = bool(self.symptoms) and all(symptom.metric in BACKGROUND_METRICS for symptom in self.symptoms)
        return not self._is_wrong_data and (slows_a_query or not is_background)

    def explains(self, alert: Alert) -> bool:
        if any(is_alert_for(symptom, alert) for symptom in self.symptoms):
            return True
        if alert.is_own:  # Its rule may have stopped holding before the window began.
            named = alert.labels.get("object"), alert.labels.get("datname")
            is_measured = any(symptom.subject and symptom.subject.id == named[0] for symptom in self.symptoms)
            return not is_measured and any((artifact.id, artifact.database) == named for artifact in self._artifacts)
        if (names_ours := self._has_named_object(alert)) is False:
            return False
        match scope_of(alert.name):
            case Scope.METRICS:
                return not self._metrics.isdisjoint(metrics_named_by(alert.name))
            case Scope.CLIENTS:
                return self._affects_clients
            case Scope.DATA:
                return self._is_wrong_data
            case Scope.UNKNOWN:
                return bool(names_ours) or any(symptom.rule == alert.name for symptom in self.symptoms)
        return False

    def could_explain(self, alert: Alert) -> bool:
        """Enough to answer an alert that nothing explains, but not to move the alert into another incident."""
        if alert.is_own or (scope := scope_of(alert.name)) is Scope.OTHER_SYSTEM:
            return False
        is_about_load = BACKGROUND_METRICS.isdisjoint(metrics_named_by(alert.name))
        return scope is not Scope.METRICS or (is_about_load and self._affects_clients)

    def _has_named_object(self, alert: Alert) -> bool | None:
        """None if the labels name nothing that could be compared."""
        databases = {cause.finding.database for cause in self.causes}
        if "datname" in alert.labels and databases.isdisjoint([None, alert.labels["datname"]]):
            return False
        matches = [
            any(name == alert.labels[label] or name.endswith(f".{alert.labels[label]}") for name in names)
            for label, type in _OBJECT_LABELS.items()
            if label in alert.labels
            and (names := [artifact.name.replace('"', "") for artifact in self._artifacts if artifact.type is type])
        ]
        return any(matches) if matches else None


def problems_in(causes: Sequence[Cause], description: Description) -> list[Problem]:
    """Worst first."""
    symptoms = symptoms_by_cause(causes, description)
    graph: nx.Graph[object] = nx.Graph()
    graph.add_nodes_from(symptoms)
    graph.add_edges_from((key, one) for key, own in symptoms.items() for one in own if one in description.symptoms)
    problems = []
    for component in nx.connected_components(graph):
        own = [cause for cause in causes if key_of(cause) in component]
        problems.append(Problem(own, list(dict.fromkeys(one for cause in own for one in symptoms[key_of(cause)]))))
    return problems
