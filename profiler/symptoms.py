"""An alert is a hint. A symptom is a rule that our own readings show to hold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from monitor.artifacts import Artifact
from monitor.rules import Rule
from monitor.signals import Metric
from profiler.window import Window


@dataclass(frozen=True)
class Symptom:
    rule: str
    summary: str
    metric: Metric
    subject: Artifact | None
    worst: float
    began_at: float
    last_at: float


def find_symptoms(window: Window, rules: Iterable[Rule]) -> list[Symptom]:
    found: dict[tuple[str, Artifact | None], Symptom] = {}
    for rule in rules:
        worse = max if rule.above is not None else min
        for at, reading in window.readings:
            if rule.holds(reading):
                # A metric that is itself an age says when the trouble began.
                began_at = at - reading.value if rule.metric.endswith("_seconds") else at
                new = Symptom(rule.name, rule.summary, rule.metric, reading.subject, reading.value, began_at, at)
                known = found.get((rule.name, reading.subject), new)
                found[rule.name, reading.subject] = replace(known, worst=worse(known.worst, reading.value), last_at=at)
    return list(found.values())
