"""Whether an incident is muted or expected, and until when."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product

from daemon.silences.mutes import Mutes
from daemon.silences.selectors import Expected, Selector
from monitor.signals import Metric
from reports.causes import CauseRecord
from reports.incident import Incident


@dataclass(frozen=True)
class Silence:
    selector: Selector
    reason: str
    until: datetime


@dataclass(frozen=True)
class Silencer:
    mutes: Mutes
    expected: Sequence[Expected]

    def over(self, incident: Incident, now: datetime) -> Silence | None:
        """Every alert and cause must be covered, so that a known nuisance hides nothing that joins it."""
        silences = [*self._muted(now), *(() if _blocks_others(incident) else self._expected(now))]
        causes: list[CauseRecord | None] = [
            cause
            for cause in incident.offline_causes or incident.causes
            if cause.rejection is None and not cause.is_superseded
        ]
        rules = {alert.name for alert in incident.alerts}

        def longest(rule: str | None, cause: CauseRecord | None) -> Silence | None:
            fitting = (silence for silence in silences if silence.selector.matches(incident.target, rule, cause))
            return max(fitting, key=lambda silence: silence.until, default=None)

        needed = [longest(rule, cause) for rule, cause in product(rules or [None], causes or [None])]
        return None if None in needed else min(filter(None, needed), key=lambda silence: silence.until)

    def hold_on(self, incident: Incident, cause: CauseRecord, now: datetime) -> str | None:
        """An expected job that overruns or blocks is reported, but what to do about it is for a person to say."""
        rules = [None, *(alert.name for alert in incident.alerts)]
        for silence in (*self._muted(now), *self._expected(now), *self._expected(incident.opened_at)):
            if any(silence.selector.matches(incident.target, rule, cause) for rule in rules):
                return silence.reason
        return None

    def _muted(self, now: datetime) -> Iterator[Silence]:
        for mute in self.mutes.in_force(now):
            yield _silence(mute, f"muted by {mute.by}", mute.until)

    def _expected(self, now: datetime) -> Iterator[Silence]:
        for window in self.expected:
            if until := window.end_after(now):
                yield _silence(window, "expected", until)


def _silence(selector: Selector, how: str, until: datetime) -> Silence:
    why = f" ({selector.reason})" if selector.reason else ""
    return Silence(selector, f"it is {how} until {until.astimezone(UTC):%Y-%m-%d %H:%M} UTC{why}", until)


def _blocks_others(incident: Incident) -> bool:
    symptoms = incident.description.symptoms if incident.description else ()
    return any(symptom.metric is Metric.LOCK_QUEUE for symptom in symptoms)
