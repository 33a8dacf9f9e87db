"""An incident ends when its symptoms are measured gone, not when an alert says so."""

import logging
import threading
from datetime import UTC, datetime

from daemon.remedy.measures import meter_for
from daemon.store.incidents import IncidentStore
from monitor.watcher import Watcher
from profiler.symptoms.detection import HINTS, find_symptoms
from profiler.window import Window
from reports.incident import Incident, Status

log = logging.getLogger(__name__)

OPEN_STATUSES: tuple[Status, ...] = ("diagnosed", "unexplained", "failed")


def settle(incident_id: str, window: Window, watcher: Watcher, store: IncidentStore) -> bool:
    """Heals the causes that the window no longer shows, and resolves the incident with the last. True on a change."""
    incident = store.peek(incident_id)
    if incident.status not in OPEN_STATUSES or store.is_due(incident_id) or not watcher.sees_sessions:
        return False
    healed = {
        cause.number
        for cause in incident.causes
        if cause.is_active
        and cause.measure
        and not meter_for(cause.measure, watcher, threading.Event()).shows_in(window)
    }
    # What nothing can measure, such as a model's suspect, goes with the symptoms.
    causes_remain = any(cause.is_active and cause.measure and cause.number not in healed for cause in incident.causes)
    is_over = not causes_remain and _symptoms_are_gone(incident, window, watcher)
    if not healed and not is_over:
        return False
    with store.edit(incident_id) as latest:
        if (latest.status, latest.diagnosed_at) != (incident.status, incident.diagnosed_at):
            return False
        for cause in latest.causes:
            cause.is_healed |= is_over or cause.number in healed
        if is_over:
            latest.status, latest.resolved_at = "resolved", datetime.now(UTC)
            log.info("Incident %s is resolved: its symptoms are gone.", incident_id)
    return True


def _symptoms_are_gone(incident: Incident, window: Window, watcher: Watcher) -> bool:
    symptoms = incident.description.symptoms if incident.description else ()
    if not symptoms and incident.description and incident.causes:
        symptoms = incident.description.hints
    if not symptoms and not any(cause.measure for cause in incident.causes):
        # Nothing here can measure it, so the word of whoever raised it is all there is.
        return bool(incident.alerts) and all(alert.status == "resolved" for alert in incident.alerts)
    measured = {reading.metric for _, reading in window.readings}
    holding = {symptom.rule for symptom in find_symptoms(window, (*watcher.rules.rules, *HINTS))}
    return all(symptom.metric in measured and symptom.rule not in holding for symptom in symptoms)
