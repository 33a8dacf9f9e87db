"""A cause ends when its symptom is measured gone, and an incident with its last cause."""

import logging
import threading
from collections.abc import Sequence

from daemon.incidents.parts import has_open_part
from daemon.incidents.problems import identity_of
from daemon.remedy.measures import meter_for
from daemon.store.incidents import IncidentStore
from monitor.watcher import Watcher
from profiler.symptoms.detection import HINTS, Symptom, find_symptoms
from profiler.window import Window
from reports.causes import CauseRecord
from reports.events import Event, Status
from reports.incident import Incident

log = logging.getLogger(__name__)

OPEN_STATUSES: tuple[Status, ...] = ("diagnosed", "unexplained", "failed")


def end_what_is_over(incident_id: str, window: Window, watcher: Watcher, store: IncidentStore) -> bool:
    """True if a cause or the incident has ended."""
    incident = store.peek(incident_id)
    if incident.status not in OPEN_STATUSES or store.queue.has(incident_id) or not watcher.sees_sessions:
        return False
    if (reopened_at := incident.lifecycle.reopened_at) and window.since < reopened_at.timestamp() <= window.until:
        return False  # The window still shows the time when all was well.
    events = _endings(incident, window, watcher)
    if not (events := [one for one in events if one.type != "end" or not has_open_part(store, incident)]):
        return False
    with store.edit(incident_id) as latest:
        if latest.lifecycle != incident.lifecycle or store.queue.has(incident_id):
            return False
        latest.add(*events)
    if latest.resolved_at:
        log.info("Incident %s is resolved.", incident_id)
    return True


def _endings(incident: Incident, window: Window, watcher: Watcher) -> list[Event]:
    measured = {reading.metric for _, reading in window.readings}
    holding = set(map(identity_of, find_symptoms(window, (*watcher.rules.rules, *HINTS))))
    # Where nothing here can measure it, the word of whoever raised it is all there is.
    have_alerts_ended = bool(incident.alerts) and not incident.firing

    def are_gone(symptoms: Sequence[Symptom]) -> bool:
        return all(symptom.metric in measured and identity_of(symptom) not in holding for symptom in symptoms)

    def has_ended(cause: CauseRecord) -> bool:
        shows = meter_for(cause.measure, watcher, threading.Event()).shows_in(window) if cause.measure else None
        own = [symptom for symptom in cause.symptoms if not symptom.is_hint] or cause.symptoms
        return not shows if shows is not None else are_gone(own or symptoms) if own or symptoms else have_alerts_ended

    symptoms = incident.description.symptoms if incident.description else ()
    active = [cause for cause in incident.causes if cause.is_active]
    ended = [Event(type="cause_end", cause=cause.number) for cause in active if has_ended(cause)]
    if len(ended) < len(active) or not are_gone(symptoms):
        return ended
    if symptoms or incident.status == "diagnosed":
        return [*ended, Event(type="end", text="Its symptoms are gone.")]
    return [Event(type="end", text="Its alerts have resolved.")] if have_alerts_ended else []
