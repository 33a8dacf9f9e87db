"""What a rival is, and how it is asked."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from daemon.config import Config
from daemon.mcp.incident_context import scene_of
from daemon.replay.child_process import Failed
from daemon.service.passive_watcher import looking_at
from daemon.store.incidents import IncidentStore
from daemon.store.model_calls import ModelCalls
from diagnosis.tools.probe import Scene
from reports.incident import Incident


@dataclass(frozen=True)
class Agent:
    answer: Callable[[Config, Scene, Incident], None]
    """Writes into an incident that has only its alerts. One that lingers after its answer writes its time too."""
    extra_seconds: float = 0
    """A model's own budget, or a program's time to leave."""
    names_kinds: bool = True
    settings: str = ""
    """Its command or its model, without which a run that is resumed could mix two agents under one name."""

    def respond(self, order: tuple[Config, Incident]) -> Incident:
        """To the window and the alerts of the incident that pgmedic answered."""
        config, answered = order
        incident = Incident(
            id=answered.id,
            target=answered.target,
            opened_at=answered.opened_at,
            alerts=answered.alerts,
            user_report=answered.user_report,
        )
        with looking_at(config, config.targets[0]) as watcher:
            began = time.monotonic()
            self.answer(config, scene_of(watcher, answered), incident)
            incident.diagnosis_seconds = incident.diagnosis_seconds or time.monotonic() - began
        return incident


@contextmanager
def counted_calls(incident: Incident) -> Iterator[ModelCalls]:
    """Each rival has a budget of its own."""
    with closing(IncidentStore(None)) as store:
        yield (calls := ModelCalls(store.file, incident.id))
        incident.tokens = calls.spent()[0].tokens


def failure_of(calls: ModelCalls, reason: str) -> Failed:
    """A time-out, if that is how the last request ended."""
    return Failed("timeout" if [one.outcome for one in calls.listed()][-1:] == ["timed out"] else "crash", reason)


def require_an_answer(calls: ModelCalls) -> None:
    """Or the offline reasoner would earn marks in the model's name."""
    if (outcomes := {one.outcome for one in calls.listed()}) and "answered" not in outcomes:
        raise failure_of(calls, "The model answered no request.")
