"""What was measured and is fine, and what was asked about and was not. "Healthy" rests on this alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from monitor.alerts import Alert
from monitor.collectors.disks import DiskCollector
from monitor.collectors.host import HostCollector
from monitor.collectors.log import LogCollector
from monitor.collectors.prometheus import PrometheusCollector
from monitor.rules import Rule
from monitor.signals import DATA_METRICS, Metric, Reading
from monitor.watcher import Watcher
from profiler.symptoms import HINTS
from profiler.topics import metrics_that_answer
from profiler.window import Window

BUSY_RATIO = 0.7
"""The packs alert from 70% or 80% of the CPU, the memory, a disk or the connections."""
_OPTIONAL_SOURCES = (HostCollector, DiskCollector, LogCollector, PrometheusCollector)
_CAPACITIES = (Metric.HOST_CPU, Metric.HOST_MEMORY, Metric.DISK_USED, Metric.CONNECTIONS_USED)
_OF_STANDBYS = (Metric.REPLICATION_DELAY, Metric.REPLICATION_LAG)


@dataclass(frozen=True)
class Coverage:
    ruled_out: tuple[str, ...] = ()
    """The rules that were measured, and did not hold."""
    open_questions: tuple[str, ...] = ()
    """A sentence for each reason why the server cannot be called healthy, though no rule may hold."""


def coverage_of(watcher: Watcher, window: Window, alerts: Sequence[Alert]) -> Coverage:
    rules, readings = watcher.rules.rules, [reading for _, reading in window.readings]
    denied, measured = _denied_rules(watcher, readings), {reading.metric for reading in readings}
    has_checks = bool(watcher.target.check_results)
    ruled_out = (
        rule.name
        for rule in rules
        if rule.metric in measured and rule not in denied and not any(map(rule.holds, readings))
        if has_checks or rule.metric not in DATA_METRICS
    )
    questions = [question for alert in alerts if (question := _question_left_by(alert, watcher, readings, denied))]
    if all(alert.is_own for alert in alerts):
        questions += _unseen_rules(watcher, denied)
    return Coverage(tuple(ruled_out), tuple(dict.fromkeys(questions)))


def sees_every_rule(watcher: Watcher) -> bool:
    """By each collector's newest readings."""
    readings = [reading for state in watcher.states.values() for reading in state.readings]
    return watcher.sees_sessions and not any(_unseen_rules(watcher, _denied_rules(watcher, readings)))


def _denied_rules(watcher: Watcher, readings: list[Reading]) -> list[Rule]:
    """A reading with no subject speaks for the whole server, and is only taken if all of that was seen."""
    complete = {reading.metric for reading in readings if reading.subject is None}
    denied = {
        metric
        for kind, state in watcher.states.items()
        if kind not in _OPTIONAL_SOURCES and (state.failure or state.collector.blind_spots)
        for metric in kind.metrics
    }
    return [rule for rule in watcher.rules.rules if rule.metric in denied - complete]


def _unseen_rules(watcher: Watcher, denied: list[Rule]) -> Iterator[str]:
    if denied:
        yield f"The readings for {', '.join(rule.name for rule in denied)} could not be taken."
    if closed := _closed_databases(watcher):
        yield f"The tables and sequences of database {', '.join(closed)} could not be read."


def _closed_databases(watcher: Watcher) -> list[str]:
    target = watcher.target
    facts = target.facts
    return (
        [name for name in facts.databases if name in facts.closed_databases and target.config.watches(name)]
        if facts
        else []
    )


def _question_left_by(alert: Alert, watcher: Watcher, readings: list[Reading], denied: list[Rule]) -> str | None:
    rules, target = watcher.rules.rules, watcher.target
    own = [rule.metric for rule in rules if rule.name == alert.name]
    if not (metrics := own or metrics_that_answer(alert.name)):
        return f"pgmedic has no measurement of what {alert.name} is about."
    if (database := alert.labels.get("datname")) and target.facts and database not in target.databases():
        return f"{alert.name} is about a database that is not watched."
    for metric in metrics:
        asked = [reading for reading in readings if reading.metric is metric and _is_meant(reading, alert)]
        if not asked or any(rule.metric is metric for rule in denied):
            return f"{alert.name} is about {metric}, which could not be measured."
        # Where one of our own rules holds, that is a symptom, and the search looks into it.
        if not own and (odd := [reading for reading in asked if not _is_fine(reading, rules)]):
            return f"{alert.name} may be right: {metric} was {metric.show(max(one.value for one in odd))}."
    return None


def _is_meant(reading: Reading, alert: Alert) -> bool:
    if reading.metric is Metric.DISK_USED and "mountpoint" in alert.labels:
        return reading.subject is not None and reading.subject.name == alert.labels["mountpoint"]
    # With no standby in sight the lag reads 0, and the standby that is meant may have gone.
    return reading.subject is not None or reading.metric not in _OF_STANDBYS


def _is_fine(reading: Reading, rules: Sequence[Rule]) -> bool:
    """Whoever raised the alert has a line of their own, so the reading must be well under ours."""
    if reading.metric in _CAPACITIES:
        return reading.value < BUSY_RATIO
    lines = [rule for rule in (*rules, *HINTS) if rule.metric is reading.metric]
    return not any(line.holds(reading) for line in lines) if lines else reading.value < reading.metric.noise_floor
