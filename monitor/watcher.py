"""Runs one target's collectors, and its rules over what they read."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, TypeVar

from monitor.alerting.alerts import Alert
from monitor.alerting.rules import Rule, RuleEngine
from monitor.collectors.archive import ArchiveCollector
from monitor.collectors.backups import BackupCollector
from monitor.collectors.base import RETRY_FAILED_SECONDS, Collector, PerDatabaseCollector, Target
from monitor.collectors.clock import ClockStepDetector
from monitor.collectors.corruption import CorruptionCollector
from monitor.collectors.databases import DatabaseCollector
from monitor.collectors.definitions import DefinitionCollector
from monitor.collectors.disks import DiskCollector
from monitor.collectors.functions import FunctionCollector
from monitor.collectors.horizon import HorizonCollector
from monitor.collectors.host import HostCollector
from monitor.collectors.io import IoCollector
from monitor.collectors.limits import LimitCollector
from monitor.collectors.log import LogCollector
from monitor.collectors.pooler import PoolerCollector, UnwatchedPoolerCollector
from monitor.collectors.pooler.log import PoolerLogCollector
from monitor.collectors.pressure import PressureCollector
from monitor.collectors.progress import ProgressCollector
from monitor.collectors.prometheus import PrometheusCollector
from monitor.collectors.quotas import QuotaCollector
from monitor.collectors.regressions import RegressionCollector
from monitor.collectors.relations import RelationCollector
from monitor.collectors.replication import ReplicationCollector
from monitor.collectors.server import ServerCollector
from monitor.collectors.sessions import SessionCollector
from monitor.collectors.settings import SettingCollector
from monitor.collectors.shortages import ShortageCollector
from monitor.collectors.sizes import FileCollector, SizeCollector
from monitor.collectors.statements import StatementCollector
from monitor.collectors.subscriptions import SubscriptionCollector
from monitor.collectors.wal import CheckpointCollector, WalCollector
from monitor.errors import BlindSpot, CannotSee, PgmedicError, QueryFailed, StoreError, Unreachable
from monitor.host.server_size import ServerSize
from monitor.signals import Metric, Reading
from monitor.workload.sessions import SESSIONS, SessionSample

if TYPE_CHECKING:
    from apscheduler.schedulers.base import BaseScheduler

log = logging.getLogger(__name__)

Kind = TypeVar("Kind", bound=Collector)

# In the order that they need each other: facts, then settings, then the rest.
COLLECTORS: tuple[type[Collector], ...] = (
    ServerCollector,
    SettingCollector,
    PoolerCollector,  # Before the sessions, which then show that a backend was still its client's.
    SessionCollector,
    StatementCollector,
    DatabaseCollector,
    QuotaCollector,
    PoolerLogCollector,
    UnwatchedPoolerCollector,
    WalCollector,
    ArchiveCollector,
    BackupCollector,
    CheckpointCollector,
    HorizonCollector,
    ProgressCollector,
    RelationCollector,
    IoCollector,
    FunctionCollector,
    HostCollector,
    DiskCollector,
    FileCollector,
    SizeCollector,
    LogCollector,
    CorruptionCollector,
    ShortageCollector,
    SubscriptionCollector,
    ReplicationCollector,
    PressureCollector,
    RegressionCollector,
    LimitCollector,
    DefinitionCollector,
    PrometheusCollector,
)
_NEED_NO_SERVER = (
    PoolerCollector,
    PoolerLogCollector,
    HostCollector,
    DiskCollector,
    LogCollector,
    ShortageCollector,
    PrometheusCollector,
)
COSTLY_SECONDS = 0.03
LONGEST_PAUSE_SECONDS = 600
ALL_DATABASES_SECONDS = 60
WATCH_SAMPLES = 20
"""A short watch samples sessions more often, so that it gets at least this many samples."""


@dataclass
class CollectorState:
    collector: Collector
    turn: threading.Lock = field(default_factory=threading.Lock)
    readings: list[Reading] = field(default_factory=list)
    succeeded_at: float | None = None
    seconds: float = 0
    failures: int = 0
    failure: BlindSpot | None = None
    paused_until: float = 0
    """By the monotonic clock, and only while the connection stays the same."""
    paused_on_connection: int = 0


class Watcher:
    def __init__(self, target: Target, rules: Iterable[Rule], recorders: Iterable[type[Collector]] = ()) -> None:
        """`recorders` are further collectors, in the order in which the layers above need them."""
        self.target = target
        self.rules = RuleEngine(target.config.name, rules, lambda: ServerSize.read(target.history, time.time()))
        target.watches_tables = any(rule.metric == Metric.TABLE_ANOMALY for rule in self.rules.rules)
        self.on_alerts: Callable[[list[Alert]], None] = lambda alerts: None
        self.states = {kind: CollectorState(kind(target)) for kind in (*COLLECTORS, *recorders)}
        self.outage: Unreachable | None = None
        self._clock = ClockStepDetector()

    def schedule(self, scheduler: "BaseScheduler", phase: float) -> None:
        """Its reads come early by that share of an interval, so that many targets are not all read at once.

        The sessions are left to the caller: the scheduler's work for a job is half as much as a sample's own.
        """
        intervals = self.target.intervals
        for cadence, seconds in {
            "counters": intervals.counters_interval,
            "catalog": intervals.catalog_interval,
            "data": min(intervals.counters_interval, self.target.data.check_interval),
        }.items():
            scheduler.add_job(
                self.collect_due,
                "interval",
                args=[cadence],
                seconds=seconds,
                # The others were read at the start. Checks may be slow, so the service does not wait for them.
                next_run_time=datetime.now(UTC) + timedelta(seconds=0 if cadence == "data" else seconds * (1 - phase)),
                name=f"{self.target.config.name}: {cadence}",
            )

    def collect_due(self, cadence: str) -> None:
        for state in self.states.values():
            is_paused = (
                time.monotonic() < state.paused_until and state.paused_on_connection == self.target.server.connects
            )
            if state.collector.cadence == cadence and not is_paused:
                self._collect(state, is_due=True)

    def collect(self, *kinds: type[Collector]) -> None:
        """Reads now, whatever the schedule. With no kinds, everything but users' data, which can take long."""
        for kind in kinds or [kind for kind in self.states if kind.cadence != "data"]:
            self._collect(self.states[kind])

    def catch_up(self, since: float, *, for_own_alerts: bool, is_size_asked: bool) -> None:
        """Refreshes the readings before a diagnosis. Skips a costly read of slow-moving limits if the last will do."""
        is_disk_full = any(rule.holds(one) for one in self.states[DiskCollector].readings for rule in self.rules.rules)
        for kind, state in self.states.items():
            was_calm = for_own_alerts and not any(reading.subject for reading in state.readings)
            will_do = state.succeeded_at is not None and (was_calm or state.succeeded_at > since)
            will_do &= not (kind is SizeCollector and (is_disk_full or is_size_asked))
            is_costly = state.seconds > COSTLY_SECONDS
            is_spared = kind.is_baseline_only or (
                kind.is_slow_moving and is_costly and (will_do or state.turn.locked())
            )
            if kind.cadence != "data" and not is_spared:
                self._collect(state)

    def collector(self, kind: type[Kind]) -> Kind:
        collector = self.states[kind].collector
        assert isinstance(collector, kind)
        return collector

    def watch(self, seconds: float, stop: threading.Event) -> tuple[float, float]:
        """Reads every counter at both ends, and samples sessions between. Returns the window."""
        self.collect()
        since = time.time()
        pause = min(self.target.intervals.sessions_interval, max(0.1, seconds / WATCH_SAMPLES))
        deadline = time.monotonic() + seconds
        while not self.outage and (left := deadline - time.monotonic()) > pause and not stop.wait(min(pause, left)):
            self.collect(SessionCollector)
        if not self.outage:
            stop.wait(max(0, deadline - time.monotonic()))
        self.collect()
        return since, time.time()

    def reach_every_database(self, stop: threading.Event) -> None:
        """One round may skip idle databases. A one-off diagnosis needs them all, so this repeats until done."""
        deadline = time.monotonic() + ALL_DATABASES_SECONDS
        for state in self.states.values():
            while isinstance(state.collector, PerDatabaseCollector) and state.collector.waiting:
                if self.outage or state.failure or stop.is_set() or time.monotonic() > deadline:
                    return
                self._collect(state)

    def sessions_now(self) -> SessionSample:
        """A fresh sample, or the reason why there is none."""
        asked_at = time.time()
        self.collect(SessionCollector)
        newest = self.target.history.latest(SESSIONS)
        if newest is None or newest[0] < asked_at or not self.sees_sessions:
            raise CannotSee(next(iter(self.blind_spots()), "The sessions could not be read."))
        return newest[1]

    def _collect(self, state: CollectorState, *, is_due: bool = False) -> None:
        collector = state.collector
        # During an outage, only the session collector tries to connect.
        if self.outage and not isinstance(collector, (SessionCollector, *_NEED_NO_SERVER)):
            state.readings = []
            return
        with state.turn:
            self._follow_clock()
            now, began = time.time(), time.monotonic()
            try:
                readings = self._read(collector, now, is_due=is_due)
            except PgmedicError as failure:
                self._note_failure(state, failure)
                return
            except Exception as failure:
                log.exception("The %s collector of %s failed", collector.name, self.target.config.name)
                self._note_failure(state, failure)
                return
            # A first read takes in everything, while all other targets do the same. It says little about the next.
            is_first = state.succeeded_at is None
            state.failure, state.succeeded_at, state.seconds = None, now, time.monotonic() - began
            self._pause(state, 0 if is_first else min(collector.pause_after(state.seconds), LONGEST_PAUSE_SECONDS))
            state.readings = readings or []

    def _follow_clock(self) -> None:
        if step := self._clock.step():
            self.rules.shift(step)
            with suppress(StoreError):
                self.target.history.drop_future_samples()

    def _read(self, collector: Collector, now: float, *, is_due: bool) -> list[Reading] | None:
        is_sampler = isinstance(collector, SessionCollector)
        try:
            readings = collector.collect_due(now) if is_due else collector.collect(now)
        except Unreachable as outage:
            if is_sampler or (isinstance(collector, ServerCollector) and self.target.facts is None):
                self._note_outage(outage)
                self._publish(SessionCollector, [Metric.SERVER_UP], [Reading(Metric.SERVER_UP, 0)], now)
            raise
        except QueryFailed:
            if is_sampler:  # The server is up, since it returned an error.
                self._note_outage(None)
                self._publish(SessionCollector, [Metric.SERVER_UP], [Reading(Metric.SERVER_UP, 1)], now)
            raise
        if is_sampler and readings is not None:
            self._note_outage(None)
            readings.append(Reading(Metric.SERVER_UP, 1))
        if readings is not None:
            self._publish(type(collector), collector.measured(readings), readings, now)
        return readings

    def _publish(self, source: type[Collector], measured: list[Metric], readings: list[Reading], now: float) -> None:
        if alerts := self.rules.observe(measured, readings, now, self.states[source].collector.unread):
            self.on_alerts(alerts)
        self.target.history.append(source.stream(), now, readings)

    def _note_outage(self, outage: Unreachable | None) -> None:
        was_down, self.outage = self.outage, outage
        if outage and self.target.facts and str(outage) != str(was_down):
            log.warning("%s", outage)
        elif was_down and not outage:
            log.info("%s answers again.", self.target.config.name)
            self.collect(ServerCollector, SettingCollector)

    def _note_failure(self, state: CollectorState, failure: Exception) -> None:
        state.readings = []
        state.failures += 1
        if isinstance(failure, Unreachable) and self.outage:
            return
        if isinstance(failure, StoreError):
            return  # The history says so itself, and goes on in memory.
        unseen = f"The {state.collector.name} collector failed ({str(failure).rstrip('.')})"
        is_denied = isinstance(failure, QueryFailed) and failure.is_denied
        blind_spot = BlindSpot(
            unseen, "grant the role pg_monitor." if is_denied else "resolve that error. pgmedic retries by itself."
        )
        if blind_spot != state.failure:
            log.warning("%s: %s", self.target.config.name, blind_spot)
        state.failure = blind_spot
        # The sampler goes on, since it is what notices an outage.
        is_sampler = isinstance(state.collector, SessionCollector)
        if isinstance(failure, QueryFailed) and not failure.is_timeout and not is_sampler:
            self._pause(state, RETRY_FAILED_SECONDS)

    def _pause(self, state: CollectorState, seconds: float) -> None:
        state.paused_until, state.paused_on_connection = time.monotonic() + seconds, self.target.server.connects

    def blind_spots(self) -> list[str]:
        if self.outage:
            return [str(self.outage)]
        spots = [spot for state in self.states.values() for spot in (*state.collector.blind_spots, state.failure)]
        return [str(spot) for spot in (*spots, *self.target.history.gaps()) if spot]

    @property
    def sees_sessions(self) -> bool:
        """Without this, the absence of alerts does not mean that the server is healthy."""
        facts, sampler = self.target.facts, self.states[SessionCollector]
        return bool(not self.outage and facts and facts.can_monitor and sampler.succeeded_at and not sampler.failure)

    def close(self) -> None:
        for state in self.states.values():
            state.collector.close()
        self.target.server.close()
