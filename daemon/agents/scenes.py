"""Opens an incident again, from the recording and the live server, without the state folder's lock."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from daemon.config import Config, TargetSection
from daemon.investigation import set_scene
from diagnosis.tools.probe import Scene
from monitor.alerts import Alert
from monitor.collectors.checks import CheckCollector
from monitor.collectors.server import ServerCollector
from monitor.collectors.statements import StatementCollector
from monitor.errors import CannotSee, Unreachable, UsageError
from monitor.history import HistoryFile
from monitor.rules import configured_rules
from monitor.signals import DATA_METRICS
from monitor.watcher import Watcher
from profiler.window import Window
from reports.incident import Incident


@contextmanager
def looking_at(config: Config, section: TargetSection) -> Iterator[Watcher]:
    """It knows what the recorder knows of the server, and records nothing."""
    with closing(HistoryFile(config.state_dir / "history.db", config.history)) as file:
        target = config.watched(section, file.of(section.name))
        with closing(Watcher(target, configured_rules(config.rules), [CheckCollector])) as watcher:
            try:
                watcher.collector(ServerCollector).collect(time.time())
                watcher.collector(StatementCollector).probe(time.time())
            except Unreachable as outage:
                watcher.outage = outage
            yield watcher


def scene_of(watcher: Watcher, incident: Incident) -> Scene:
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
    return set_scene(watcher, window, incident)
