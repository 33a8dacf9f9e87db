"""What was measured and is fine, and what was asked about and was not. "Healthy" rests on this alone."""

import socket
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import psutil

from monitor.addresses import host_of, short_name
from monitor.alerting.alerts import Alert
from monitor.alerting.rules import Rule
from monitor.collectors.backups import BackupCollector
from monitor.collectors.base import Target
from monitor.collectors.capacity import CapacityCollector
from monitor.collectors.disks import DiskCollector
from monitor.collectors.host import HostCollector
from monitor.collectors.limits import LimitCollector
from monitor.collectors.log import LogCollector
from monitor.collectors.pooler.log import PoolerLogCollector
from monitor.collectors.prometheus import PrometheusCollector
from monitor.collectors.shortages import ShortageCollector
from monitor.collectors.wal import WAL
from monitor.config import TargetConfig
from monitor.db.dsn import address_of
from monitor.pooler.samples import POOLERS
from monitor.signals import DATA_METRICS, Metric, Reading
from monitor.watcher import Watcher
from profiler.cluster import cluster_of
from profiler.symptoms.alert_scope import BACKGROUND_METRICS, Scope, scope_of
from profiler.symptoms.alert_topics import metrics_that_answer
from profiler.symptoms.detection import HINTS, find_symptoms
from profiler.window import Window

BUSY_RATIO = 0.7
"""Common alert rule packs fire from 70% or 80% of the CPU, the memory, a disk or the connections."""
MEMBER_SECONDS = 60
FULL_READINGS = 3
"""A busy pool is full now and then, but not at each of these."""
_FELT_IN_A_POOL = {Metric.POOL_WAIT, Metric.SLOW_STATEMENT_LOAD, Metric.CONNECTIONS_USED}
_OPTIONAL_SOURCES = (
    BackupCollector,
    HostCollector,
    DiskCollector,
    LogCollector,
    PoolerLogCollector,
    ShortageCollector,
    PrometheusCollector,
    CapacityCollector,
)
_CAPACITIES = (
    Metric.HOST_CPU,
    Metric.HOST_MEMORY,
    Metric.DISK_USED,
    Metric.CONNECTIONS_USED,
    Metric.POOLER_CLIENTS_USED,
)
_OF_THE_HOST = (Metric.HOST_CPU, Metric.HOST_MEMORY, Metric.HOST_IO_WAIT, Metric.DISK_USED)
_PER_DATABASE = frozenset(LimitCollector.metrics)
_OF_STANDBYS = (Metric.REPLICATION_DELAY, Metric.REPLICATION_LAG)


class Coverage(NamedTuple):
    ruled_out: tuple[str, ...]
    unchecked: tuple[str, ...]


def coverage_of(watcher: Watcher, window: Window, alerts: Sequence[Alert]) -> Coverage:
    rules, readings = watcher.rules.rules, [reading for _, reading in window.readings]
    denied, measured = _denied_rules(watcher, readings), {reading.metric for reading in readings}
    has_checks = bool(watcher.target.check_results)
    left = [(alert.name, why) for alert in alerts if (why := _question_left_by(alert, watcher, readings, denied))]
    ruled_out = (
        rule.name
        for rule in rules
        if rule.metric in measured
        and rule not in denied
        and rule.name not in dict(left)
        and not any(map(rule.holds, readings))
        if has_checks or rule.metric not in DATA_METRICS or rule.metric is Metric.TABLE_ANOMALY
    )
    questions = [*(why for _, why in left), *_symptoms_of_members(watcher, window, alerts)]
    questions += _unsteady_standbys(window, alerts)
    questions += _full_pools(window, alerts)
    if all(alert.is_own for alert in alerts):
        questions += _unseen_rules(watcher, denied)
    return Coverage(tuple(ruled_out), tuple(dict.fromkeys(questions)))


def measures_every_rule(watcher: Watcher) -> bool:
    """By each collector's newest readings."""
    readings = [reading for state in watcher.states.values() for reading in state.readings]
    return watcher.sees_sessions and not any(_unseen_rules(watcher, _denied_rules(watcher, readings)))


def _denied_rules(watcher: Watcher, readings: list[Reading]) -> list[Rule]:
    """A reading with no subject speaks for the whole server, and is only taken if all of that was seen."""
    complete = {reading.metric for reading in readings if reading.subject is None}
    denied = {
        metric
        for kind, state in watcher.states.items()
        if not issubclass(kind, _OPTIONAL_SOURCES) and (state.failure or state.collector.blind_spots)
        for metric in kind.metrics
    }
    return [rule for rule in watcher.rules.rules if rule.metric in denied - complete]


def _unseen_rules(watcher: Watcher, denied: list[Rule]) -> Iterator[str]:
    if denied:
        yield f"The readings for {', '.join(rule.name for rule in denied)} could not be taken."
    if closed := watcher.target.closed_databases():
        yield f"The tables and sequences of database {', '.join(closed)} could not be read."


def _question_left_by(alert: Alert, watcher: Watcher, readings: list[Reading], denied: list[Rule]) -> str | None:
    rules, target = watcher.rules.rules, watcher.target
    own = [rule.metric for rule in rules if rule.name == alert.name]
    if not (metrics := own or metrics_that_answer(alert.name)):
        return f"pgmedic has no metric that matches the alert {alert.name}."
    if (database := alert.labels.get("datname")) and target.facts and database not in target.databases():
        return f"{alert.name} is about a database that is not watched."
    if not own and _names_another_server(alert, target.config, metrics):
        return f"{alert.name} has the labels of another server or host."
    if not own and _may_name_another_pod(alert, target):
        return f"{alert.name} is about the pod {alert.labels['pod']}, which may not be the one that pgmedic watches."
    if not database and not _PER_DATABASE.isdisjoint(metrics) and (closed := watcher.target.closed_databases()):
        return f"{alert.name} may be about database {closed[0]}, to which pgmedic cannot connect."
    for metric in metrics:
        asked = [reading for reading in readings if reading.metric is metric and _is_meant(reading, alert)]
        if not asked or any(rule.metric is metric for rule in denied):
            return f"{alert.name} is about {metric}, which could not be measured."
        # Where one of our own rules holds, that is a symptom, and the search looks into it.
        if not own and (high := [reading for reading in asked if not _is_fine(reading, rules)]):
            return f"{alert.name} may be right: {metric} was {metric.show(max(one.value for one in high))}."
    return None


def _symptoms_of_members(watcher: Watcher, window: Window, alerts: Sequence[Alert]) -> Iterator[str]:
    """An outside alert may be about the cluster as a whole, or about clients that reach another of its servers."""
    target, outside = watcher.target, [alert for alert in alerts if not alert.is_own]
    cluster = cluster_of(target, window.until) if outside else None
    for name in (one.name for one in (cluster.members if cluster else ()) if one.name != target.config.name):
        theirs = Window(target.fleet[name].history, window.until - MEMBER_SECONDS, window.until)
        for symptom in (one for one in find_symptoms(theirs, watcher.rules.rules) if one.is_current):
            if any(_may_be_about(alert, symptom.metric) for alert in outside):
                yield f"{name}, of the same cluster, shows {symptom.rule}: run `daemon diagnose --target {name}`."


def _may_be_about(alert: Alert, metric: Metric) -> bool:
    is_felt = scope_of(alert.name) is Scope.CLIENTS and metric not in BACKGROUND_METRICS
    return is_felt or metric in metrics_that_answer(alert.name)


def _unsteady_standbys(window: Window, alerts: Sequence[Alert]) -> Iterator[str]:
    """The lag of one that keeps connecting anew is never seen to build up."""
    seen = [{(one.name, one.pid) for one in wal.followers if one.type == "standby"} for _, wal in window.recorded(WAL)]
    is_cut_off = any(entry.message.endswith("replication timeout") for entry in window.log)
    if is_cut_off or any(earlier - later for earlier, later in pairwise(seen)):
        for alert in alerts:
            if not alert.is_own and Metric.REPLICATION_DELAY in metrics_that_answer(alert.name):
                yield f"{alert.name} may be right: a standby or a subscriber has lost its connection."


def _full_pools(window: Window, alerts: Sequence[Alert]) -> Iterator[str]:
    """PgBouncer's statistics leave out the clients that gave up waiting."""
    if alerts and not any(one.is_own or _FELT_IN_A_POOL.intersection(metrics_that_answer(one.name)) for one in alerts):
        return
    full = [
        {pool.name for pooler in poolers for pool in pooler.pools if 0 < pool.size <= pool.active_servers}
        for _, poolers in window.recorded(POOLERS)[-FULL_READINGS:]
    ]
    for name in sorted(set.intersection(*full)) if full else ():
        yield f"Every connection of the pool {name} is taken, so clients may have waited or failed unseen."


def _names_another_server(alert: Alert, config: TargetConfig, metrics: Sequence[Metric]) -> bool:
    """With one target, every alert is routed to it. `instance` is an exporter's address, which only proves the host."""
    if any(alert.labels.get(label, value) != value for label, value in config.match.items() if label != "instance"):
        return True
    host = _short_host(alert.labels.get("instance", ""))
    if "instance" in config.match:
        return host not in ("", _short_host(config.match["instance"]))
    addresses = (one.address for own in psutil.net_if_addrs().values() for one in own)
    names = ("", "localhost", config.name, address_of(config.dsn), socket.gethostname())
    return metrics[0] in _OF_THE_HOST and host not in (*addresses, *map(_short_host, names))


def _may_name_another_pod(alert: Alert, target: Target) -> bool:
    """CloudNativePG's service leads to one of several pods. Each has its own exporter, at its own address."""
    if "pod" not in alert.labels or not target.facts or target.managed_by != "cloudnativepg":
        return False
    is_named = "pod" in target.config.match or alert.labels["pod"] == _short_host(address_of(target.config.dsn))
    return not is_named and host_of(alert.labels.get("instance", "")) != target.facts.address


def _short_host(address: str) -> str:
    return short_name(host_of(address))


def _is_meant(reading: Reading, alert: Alert) -> bool:
    if reading.metric is Metric.DISK_USED and "mountpoint" in alert.labels:
        return reading.subject is not None and reading.subject.name == alert.labels["mountpoint"]
    # With no standby in sight the lag reads 0, and the standby that is meant may have gone.
    return reading.subject is not None or reading.metric not in _OF_STANDBYS


def _is_fine(reading: Reading, rules: Sequence[Rule]) -> bool:
    """The outside alert has its own threshold, which may be lower, so the reading must be well under ours."""
    if reading.metric in _CAPACITIES:
        return reading.value < BUSY_RATIO
    if reading.metric in _PER_DATABASE:  # An object has a reading of its own once it is halfway to its limit.
        return reading.subject is None
    lines = [rule for rule in (*rules, *HINTS) if rule.metric is reading.metric]
    return not any(line.holds(reading) for line in lines) if lines else reading.value < reading.metric.noise_floor
