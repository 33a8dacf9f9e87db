"""Opens an incident again, from the recording and the live server."""

import time
from contextlib import suppress

from daemon.incidents.investigation import prepare_inputs
from diagnosis.tools.inputs import DiagnosisInputs
from monitor.alerting.alerts import Alert
from monitor.collectors.checks import CheckCollector
from monitor.errors import CannotSee, UsageError
from monitor.signals import DATA_METRICS
from monitor.watcher import Watcher
from profiler.window import Window
from reports.incident import Incident


def inputs_of(watcher: Watcher, incident: Incident) -> DiagnosisInputs:
    """Its window and alerts, and nothing that was concluded from them."""
    if (described := incident.description) is None:
        raise UsageError(f"Incident {incident.id} has not been described yet: wait for its diagnosis.")
    if incident.user_report or any(symptom.metric in DATA_METRICS for symptom in described.symptoms):
        with suppress(CannotSee):
            watcher.collector(CheckCollector).collect(time.time())
    if not incident.alerts and not incident.user_report:  # The graph grows from a symptom.
        question = Alert(name="Question", fingerprint="question", starts_at=described.since)
        incident = incident.model_copy(update={"alerts": [question]})
    window = Window(watcher.target.history, described.since.timestamp(), described.until.timestamp())
    return prepare_inputs(watcher, window, incident)
