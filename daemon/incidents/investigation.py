"""The one path from an incident's window to its diagnosis."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from daemon.incidents.knowledge import Knowledge
from daemon.incidents.records import record_diagnosis
from daemon.store.incidents import IncidentStore
from daemon.store.model_calls import ModelCalls
from diagnosis.config import LlmConfig, SearchConfig
from diagnosis.diagnose import Consultation
from diagnosis.model_api.calls import Usage
from diagnosis.search.conclusion import Diagnosis
from diagnosis.tools.probe import Scene
from monitor.artifacts import Artifact, metric_artifact
from monitor.watcher import Watcher
from profiler.changes.since_window import LaterChanges
from profiler.data.case import open_case
from profiler.description import PastFix, describe
from profiler.graph.seeds import grow_graph
from profiler.window import Window
from reports.incident import Incident, ModelUse, Status

log = logging.getLogger(__name__)

FIX_MEMORY_SECONDS = 86400
FROM_HISTORY = "The load is as it was recorded. Plans, indexes and statistics are as they are now."
NOT_RECORDED = "Nothing was recorded in that window: give the --config or --state-dir of the service that was running."
ONLY_TOTALS = "Only Prometheus recorded that window, and it has no sessions or statements: keep the service running."
AT_THE_SOURCE = "Look at what the alert itself measures, and at its runbook."
GENERAL_NEXT_CHECK = "Look at the statements, waits and log lines under Description, and at what was deployed lately."


def set_scene(watcher: Watcher, window: Window, incident: Incident, past_fixes: Sequence[PastFix] = ()) -> Scene:
    description = describe(watcher, window, incident.alerts, incident.user_report, past_fixes)
    case = open_case(watcher.target, window, description.symptoms, incident.user_report)
    graph = grow_graph(description, window, incident.alerts, case)
    later = LaterChanges(watcher.target, window.until, time.time())
    return Scene(description, window, watcher.target, graph, case, later, None if incident.review else watcher.outage)


@dataclass(frozen=True)
class Investigator:
    watcher: Watcher
    store: IncidentStore
    knowledge: Knowledge
    budget: SearchConfig
    screen: Callable[[Incident], None]
    """Has the last word on the fixes that are offered."""
    stop: threading.Event
    _awaited: dict[str, Consultation] = field(default_factory=dict)
    """By incident: the diagnosis to which a model may still add."""

    def investigate(self, incident_id: str, window: Window, llm: LlmConfig | None) -> Callable[[], None] | None:
        """Records the offline answer. With a model, returns the slow work of adding that one's."""
        began, consultation, first = time.monotonic(), None, None
        self._awaited.pop(incident_id, None)
        is_alone = llm and "offline" in self.budget.without
        with _failure_logged(incident_id):
            consultation = self._consultation(self.store.peek(incident_id), window)
            first = None if is_alone else consultation.offline()
        is_asked = llm and consultation and (first or is_alone)
        with self.store.edit(incident_id) as incident:
            if not (is_asked and is_alone):
                self._record(incident, first, began)
            if llm:
                until = datetime.now(UTC) + timedelta(seconds=llm.max_time + 2 * self.budget.max_tool_time)
                usage = incident.llm.usage if incident.llm else Usage()
                incident.llm = ModelUse(name=llm.model, usage=usage, awaited_until=until if is_asked else None)
        if not (is_asked and llm and consultation):
            return None
        self._awaited[incident_id] = consultation
        return partial(self._ask_model, incident_id, consultation, llm, first, began)

    def _ask_model(
        self, incident_id: str, consultation: Consultation, llm: LlmConfig, first: Diagnosis | None, began: float
    ) -> None:
        def is_overtaken() -> bool:
            return self._awaited.get(incident_id) is not consultation

        calls, diagnosis = ModelCalls(self.store.file, incident_id, lambda: self.stop.is_set() or is_overtaken()), None
        with _failure_logged(incident_id):
            diagnosis = consultation.with_model(llm, calls, self.knowledge.matcher(), first)
        with self.store.edit(incident_id) as incident:
            assert incident.llm is not None
            incident.llm.usage = calls.spent()[0]
            incident.tokens = incident.llm.usage.tokens
            if not is_overtaken():
                del self._awaited[incident_id]
                self._add_opinion(incident, diagnosis, began)
            if incident_id not in self._awaited:
                incident.llm.awaited_until = None

    def _add_opinion(self, incident: Incident, diagnosis: Diagnosis | None, began: float) -> None:
        """Nobody waited for it, so the incident may have moved on."""
        if diagnosis is None and incident.diagnosed_at:
            incident.notes.append("pgmedic failed while the model led the search, so this is the offline answer.")
        elif diagnosis and (incident.resolved_at or any(fix.outcome != "proposed" for fix in incident.fixes)):
            record_diagnosis(incident, diagnosis, only_adds=True)
            self.screen(incident)
        else:
            self._record(incident, diagnosis, began)

    def look_behind(self, incident_id: str, window: Window) -> None:
        """After a fix. With no new cause or remedy to show, the incident keeps the description of its trouble."""
        began, incident, diagnosis = time.monotonic(), self.store.peek(incident_id), None
        with _failure_logged(incident_id):
            diagnosis = self._consultation(incident, window).offline()
        known = {fix.id for fix in incident.fixes}
        found = [cause.finding for cause in diagnosis.causes if cause.finding.is_confirmed] if diagnosis else []
        if any(finding.fixes and finding.fixes[0].id not in known for finding in found):
            self._awaited.pop(incident_id, None)
            with self.store.edit(incident_id) as incident:
                self._record(incident, diagnosis, began)

    def _consultation(self, incident: Incident, window: Window) -> Consultation:
        scene = set_scene(self.watcher, window, incident, _past_fixes(self.store, incident))
        rejected = [(cause.kind, cause.culprit) for cause in incident.causes if cause.rejection is not None]
        return Consultation(scene, self.knowledge.expertise(), self.budget, rejected)

    def _record(self, incident: Incident, diagnosis: Diagnosis | None, began: float) -> None:
        incident.diagnosed_at, incident.diagnosis_seconds = datetime.now(UTC), time.monotonic() - began
        incident.could_see = incident.review.has_figures if incident.review else self.watcher.sees_sessions
        incident.resolved_at = None
        if diagnosis is None:
            incident.notes = ["pgmedic itself failed during this diagnosis: its log has the details."]
            incident.status = _status_of(incident) if incident.causes else "failed"
            return
        conclude(incident, diagnosis)
        self.screen(incident)
        for cause in incident.causes:
            cause.precedent = self.store.precedent(incident, cause.signature)


@contextmanager
def _failure_logged(incident_id: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("The diagnosis of incident %s failed", incident_id)


def conclude(incident: Incident, diagnosis: Diagnosis) -> None:
    record_diagnosis(incident, diagnosis)
    if incident.review and incident.review.total is None and incident.could_see:
        incident.blind_spots.insert(0, ONLY_TOTALS)
    elif incident.review and incident.could_see:
        incident.notes.append(FROM_HISTORY)
    elif incident.review:
        incident.blind_spots.insert(0, NOT_RECORDED)
    incident.status = _status_of(incident, {advice.finding.culprit for advice in diagnosis.advice})
    questions = incident.description.unchecked if incident.description else ()
    if incident.status == "unexplained" and (_is_blind(incident) or (questions and not incident.alerts)):
        incident.next_check = (
            " ".join(incident.blind_spots) if incident.could_see else next(iter(incident.blind_spots), None)
        )
    elif incident.status == "unexplained" and questions and not _has_symptom(incident):
        incident.next_check = AT_THE_SOURCE
    elif incident.status == "unexplained":
        incident.next_check = incident.next_check or GENERAL_NEXT_CHECK


def _status_of(incident: Incident, harmless: Collection[Artifact] = ()) -> Status:
    """The one place that says "healthy". A symptom that was looked into, and found harmless, does not prevent it."""
    if incident.is_being_fixed:
        return "fixing"
    if any(cause.rejection is None for cause in incident.causes):
        return "diagnosed"
    has_questions = incident.description is None or incident.description.unchecked
    return "unexplained" if _has_symptom(incident, harmless) or has_questions or _is_blind(incident) else "healthy"


def _has_symptom(incident: Incident, harmless: Collection[Artifact] = ()) -> bool:
    symptoms = incident.description.symptoms if incident.description else ()
    return bool(incident.user_report) or any((s.subject or metric_artifact(s.metric)) not in harmless for s in symptoms)


def _is_blind(incident: Incident) -> bool:
    return not incident.could_see or (incident.review is not None and incident.review.total is None)


def _past_fixes(store: IncidentStore, incident: Incident) -> list[PastFix]:
    return [
        PastFix(other.id, cause.object, fix.id, fix.title, fix.outcome, fix.was_in_vain)
        for other in store.with_fixes_since(incident.target, time.time() - FIX_MEMORY_SECONDS)
        for cause in other.causes
        for fix in cause.fixes
        if fix.applied_at or fix.is_foreign
    ]
