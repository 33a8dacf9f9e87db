"""An agent that is compared with pgmedic, and how it is run."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from daemon.config import Config
from daemon.mcp.incident_context import inputs_of
from daemon.replay.child_process import Failed
from daemon.service.passive_watcher import passive_watch
from daemon.store.incidents import IncidentStore
from daemon.store.model_calls import ModelCalls
from diagnosis.tools.inputs import DiagnosisInputs
from reports.incident import Incident


@dataclass(frozen=True)
class Agent:
    answer: Callable[[Config, DiagnosisInputs, Incident], None]
    """Writes its answer into an incident that has only alerts. If it runs on after answering, it also sets the time."""
    extra_seconds: float = 0
    """Added to the timeout: a model's time budget, or the time that a program has to exit."""
    names_kinds: bool = True
    settings: str = ""
    """Its command or model, so that a resumed run cannot mix two agents under one name."""

    def respond(self, order: tuple[Config, Incident]) -> Incident:
        """Diagnoses the same window and alerts as pgmedic did."""
        config, answered = order
        incident = Incident(
            id=answered.id,
            target=answered.target,
            opened_at=answered.opened_at,
            alerts=answered.alerts,
            user_report=answered.user_report,
        )
        with passive_watch(config, config.targets[0]) as watcher:
            began = time.monotonic()
            self.answer(config, inputs_of(watcher, answered), incident)
            incident.diagnosis_seconds = incident.diagnosis_seconds or time.monotonic() - began
        return incident


@contextmanager
def counted_calls(incident: Incident) -> Iterator[ModelCalls]:
    """Each agent has its own budget."""
    with closing(IncidentStore(None)) as store:
        yield (calls := ModelCalls(store.file, incident.id))
        incident.tokens = calls.spent()[0].tokens


def failure_of(calls: ModelCalls, reason: str) -> Failed:
    """A timeout, if that is how the last request ended."""
    return Failed("timeout" if [one.outcome for one in calls.listed()][-1:] == ["timed out"] else "crash", reason)


def require_an_answer(calls: ModelCalls) -> None:
    """Fails if the model never answered. Otherwise the offline reasoner's answer would be scored as the model's."""
    if (outcomes := {one.outcome for one in calls.listed()}) and "answered" not in outcomes:
        raise failure_of(calls, "The model answered no request.")
