"""Logical replication, on the subscriber: whether each subscription's workers get anywhere."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector, Target
from monitor.collectors.log import LOG
from monitor.db.reader import Query, as_array
from monitor.errors import BlindSpot, CannotSee
from monitor.history.store import Stream
from monitor.logs.parse import LogEntry
from monitor.logs.workers import WorkerFailure, disabled_at, failures_of, lack_of_slots
from monitor.signals import Metric, Reading, readings_for

RECENT_SECONDS, RECENT_BATCHES = 120, 24
"""How much of the log is searched for the workers' lines."""
SETTLED_SECONDS = 2
"""A worker that is going to meet the same error again has met it by then, unless its earlier tries took longer."""
RETRIES_MISSED = 3
"""Times wal_retrieve_retry_interval, at which a missing worker is started again."""
BLOCKED_SECONDS, QUEUED_SECONDS = 3, 5
"""Ordinary locks pass, and changes are applied, within milliseconds."""
COPY_START_SECONDS = 60
"""A copy begins once the publisher has made its slot, for which it waits out its open transactions."""
SCANNED_ROWS = 5000
"""A smaller table is scanned in under a millisecond."""
FAILURES_KEPT = 5
CALM_SECONDS = 60
"""Between two reads of the tables of a subscription that is doing well, since each may take a connection."""

Trouble = Literal["failing", "disabled", "maybe_disabled", "no_worker", "copy_waits", "blocked", "scanning"]


@dataclass(frozen=True)
class Subscription:
    oid: int
    name: str
    bare_name: str
    database: str
    owner: str
    slot: str | None
    is_enabled: bool
    disables_on_error: bool
    apply_errors: int
    copy_errors: int
    """Since the counters began. Always 0 before PostgreSQL 15."""

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.SUBSCRIPTION, self.name, self.database)

    @property
    def errors(self) -> int:
        return self.apply_errors + self.copy_errors


@dataclass(frozen=True)
class SubscriptionWorker:
    subscription_oid: int
    pid: int
    table_oid: int | None
    """The table that it copies. None for an apply worker."""
    seconds: float
    is_connecting: bool
    is_copying: bool
    queued_seconds: float
    """From when the publisher sent the change that it is applying, to when it got to that change."""
    blocked_by: list[int]
    blocked_seconds: float
    writes_to: list[int]


@dataclass(frozen=True)
class SubscribedTable:
    oid: int
    name: str
    logged_name: str
    state: str | None
    """As in pg_subscription_rel: i before its copy, d during it, f after it, and then s and r."""
    rows: float
    has_identity_index: bool
    key_index: str | None
    key_columns: str | None
    """Of its primary key, or else of another index that could serve as one."""
    has_replica_trigger: bool

    @property
    def is_unsynced(self) -> bool:
        return self.state in ("i", "d", "f")


@dataclass(frozen=True)
class SubscriptionState:
    subscription: Subscription
    workers: tuple[SubscriptionWorker, ...]
    trouble: Trouble | None = None
    table: SubscribedTable | None = None
    """The one that the trouble is with."""
    failure: WorkerFailure | None = None
    """The last that was logged."""
    failed_at: tuple[float, ...] = ()
    idle_since: float | None = None
    """Since when it has had work to do, and no worker for it."""


SUBSCRIPTIONS = Stream("subscriptions", list[SubscriptionState])
_COUNTED = "s.subdisableonerr AS disables_on_error, apply_error_count AS apply_errors, sync_error_count AS copy_errors"
_UNCOUNTED = "false AS disables_on_error, 0 AS apply_errors, 0 AS copy_errors"
_JOIN = "JOIN pg_stat_subscription_stats ON subid = s.oid"
_QUERY = Query("subscriptions", Subscription, True, (("errors", _COUNTED), ("stats", _JOIN)))
_QUERY_WITHOUT_COUNTERS = Query("subscriptions", Subscription, True, (("errors", _UNCOUNTED), ("stats", "")))
_WORKERS_QUERY = Query("subscription_workers", SubscriptionWorker)
_TABLES_QUERY = Query("subscribed_tables", SubscribedTable)


class SubscriptionCollector(Collector):
    """What it must remember is in its last sample, so that a restart forgets nothing."""

    name = "subscriptions"
    metrics = (Metric.SUBSCRIPTION_STUCK,)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._calm_at: dict[int, float] = {}

    def collect(self, now: float) -> list[Reading] | None:
        facts, history = self.target.known_facts(), self.target.history
        if facts.is_standby:  # It has its primary's subscriptions, and runs none.
            return [Reading(Metric.SUBSCRIPTION_STUCK, 0)]
        query = _QUERY if facts.version_number >= 150000 else _QUERY_WITHOUT_COUNTERS
        with self.target.server.read() as reader:
            every = self.try_rows(reader, query, "The subscriptions")
            workers = self.try_rows(reader, _WORKERS_QUERY, "The subscriptions' workers") if every else []
        if every is None or workers is None:
            return None
        self.blind_spots, self.unread = [], set()
        if not (watched := [one for one in every if self.target.config.watches(one.database)]):
            return [Reading(Metric.SUBSCRIPTION_STUCK, 0)]
        read_at, earlier = history.latest(SUBSCRIPTIONS, now) or (0, [])
        before = {state.subscription.oid: state for state in earlier}
        batches = history.times(LOG, now - RECENT_SECONDS, now)[-RECENT_BATCHES:]
        log = [entry for _, batch in history.read(LOG, batches[0] - 1e-6, now) for entry in batch] if batches else []
        retry_seconds = int(self.target.setting("wal_retrieve_retry_interval", now) or 5000) / 1000
        states = []
        for one in watched:
            state = SubscriptionState(one, tuple(worker for worker in workers if worker.subscription_oid == one.oid))
            last = before.get(one.oid)
            if last and now - read_at > RECENT_SECONDS:
                last = replace(last, workers=(), idle_since=None)
            state = _with_failures(state, last, log, now, is_only=len(every) == 1)
            tables = self._tables_of(state, now)
            if one.is_enabled:
                states.append(_judged(state, last, tables, log, now, retry_seconds))
            else:
                states.append(_judged_while_disabled(state, last, tables, log, read_at))
        history.append(SUBSCRIPTIONS, now, states)
        stuck = {state.subscription.artifact: 1 for state in states if state.trouble}
        return readings_for(Metric.SUBSCRIPTION_STUCK, stuck) if stuck or not self.unread else None

    def _tables_of(self, state: SubscriptionState, now: float) -> list[SubscribedTable]:
        one, logged = state.subscription, state.failure.named_table if state.failure else None
        late = [w for w in state.workers if w.table_oid or w.blocked_by or w.queued_seconds >= QUEUED_SECONDS]
        is_calm = not late and not state.failed_at and not state.failure
        if is_calm and one.oid in self._calm_at and 0 <= now - self._calm_at[one.oid] < CALM_SECONDS:
            return []
        self._calm_at.pop(one.oid, None)
        oids = as_array({oid for worker in state.workers for oid in worker.writes_to})
        with suppress(CannotSee), self.unless_rejected(one.database), self.target.server.read(one.database) as reader:
            tables = reader.rows(_TABLES_QUERY, subscription=one.oid, oids=oids, logged=logged)
            if is_calm and not any(table.is_unsynced for table in tables):
                self._calm_at[one.oid] = now
            return tables
        self.unread.add(one.database)
        unseen = f"The tables of the subscription {one.name} were not read"
        self.blind_spots = [BlindSpot(unseen, f"let the role connect to database {one.database}.")]
        return []


def _with_failures(
    state: SubscriptionState, last: SubscriptionState | None, log: Sequence[LogEntry], now: float, *, is_only: bool
) -> SubscriptionState:
    one, pids = state.subscription, [worker.pid for worker in last.workers] if last else []
    logged = list(failures_of(log, one.bare_name, one.oid, pids, is_only=is_only))
    times = {*(last.failed_at if last else ()), *(failure.entry.at for failure in logged)}
    if last and one.errors > last.subscription.errors and not logged:
        times.add(now)
    recent = sorted(at for at in times if now - at <= RECENT_SECONDS)[-FAILURES_KEPT:]
    remembered = last.failure if last and (last.trouble or recent) else None
    return replace(state, failure=logged[-1] if logged else remembered, failed_at=tuple(recent))


def _judged_while_disabled(
    state: SubscriptionState,
    last: SubscriptionState | None,
    tables: list[SubscribedTable],
    log: Sequence[LogEntry],
    read_at: float,
) -> SubscriptionState:
    one, said_at = state.subscription, disabled_at(log, state.subscription.bare_name)
    trouble: Trouble | None = None
    if last is None:
        # The counters do not say whether its last error is what disabled it.
        trouble = "disabled" if said_at else "maybe_disabled" if one.disables_on_error and one.errors else None
    elif (said_at or 0) > read_at or (one.disables_on_error and one.errors > last.subscription.errors):
        trouble = "disabled"
    elif not last.subscription.is_enabled and last.trouble:
        trouble = "disabled" if said_at else last.trouble
    return replace(state, trouble=trouble, table=_failing_table(state, last, tables) if trouble else None)


def _judged(
    state: SubscriptionState,
    last: SubscriptionState | None,
    tables: list[SubscribedTable],
    log: Sequence[LogEntry],
    now: float,
    retry_seconds: float,
) -> SubscriptionState:
    one, workers = state.subscription, state.workers
    for worker in workers:
        if worker.blocked_seconds >= BLOCKED_SECONDS:
            table = next((t for t in tables if t.oid in (worker.table_oid, *worker.writes_to[-1:])), None)
            return replace(state, trouble="blocked", table=table)

    longest_try = max((later - earlier - retry_seconds for earlier, later in pairwise(state.failed_at)), default=0)
    running = {worker.table_oid for worker in workers if not worker.is_connecting}
    settled = running & {w.table_oid for w in workers if w.seconds > max(SETTLED_SECONDS, 2 * longest_try)}
    unsynced = [table for table in tables if table.is_unsynced]
    # A table is marked d as its copy begins. One that is still i may only be waiting its turn.
    begun = [table for table in unsynced if table.state != "i" or not settled - {None}]
    is_broken_off = any(table.state == "d" and table.oid not in running for table in unsynced)
    # A sample can catch the failing copy in one of its tries.
    failing = last.table.oid if last and last.trouble == "failing" and last.table else None
    is_broken_off |= any(table.oid == failing and failing not in settled for table in unsynced)
    is_recurring = len(state.failed_at) > 1 or bool(state.failed_at and state.failure and state.failure.will_repeat)
    repeats = is_recurring and (None not in settled or any(t.oid not in settled for t in begun))
    if repeats or (one.apply_errors > 1 and None not in running) or (one.copy_errors > 1 and is_broken_off):
        return replace(state, trouble="failing", table=_failing_table(state, last, tables))

    if None not in running or (unsynced and running == {None}):
        idle_since = last.idle_since if last and last.idle_since else now
        state = replace(state, idle_since=idle_since)
        table, refusal = unsynced[0] if None in running else None, lack_of_slots(log)
        if refusal or now - idle_since >= max(RETRIES_MISSED * retry_seconds, BLOCKED_SECONDS):
            failure = WorkerFailure(refusal, None) if refusal else state.failure
            return replace(state, trouble="no_worker", table=table, failure=failure)
    for worker in workers:
        copied = next((table for table in unsynced if table.oid == worker.table_oid and table.state != "f"), None)
        if copied and not worker.is_copying and worker.seconds >= COPY_START_SECONDS:
            return replace(state, trouble="copy_waits", table=copied)
        keyless = [t for t in tables if t.oid in worker.writes_to and not t.has_identity_index]
        largest = max(keyless, key=lambda table: table.rows, default=None)
        is_behind = worker.table_oid is None and worker.queued_seconds >= QUEUED_SECONDS
        if is_behind and largest and largest.rows >= SCANNED_ROWS:
            return replace(state, trouble="scanning", table=largest)
    return state


def _failing_table(
    state: SubscriptionState, last: SubscriptionState | None, tables: list[SubscribedTable]
) -> SubscribedTable | None:
    if failure := state.failure:
        named = (table for table in tables if table.logged_name == failure.named_table)
        copied = (t for t in tables if t.is_unsynced and t.logged_name.endswith(f".{failure.copied_table}"))
        return next(named, None) or next(copied, None)
    copying = {worker.table_oid for worker in state.workers}
    unsynced = [table for table in tables if table.is_unsynced]
    if broken_off := next((table for table in unsynced if table.state == "d" and table.oid not in copying), None):
        return broken_off
    # The sample may have caught its copy being tried again.
    known = [table for table in unsynced if last and last.table and last.table.oid == table.oid]
    only = unsynced if len(unsynced) == 1 and state.subscription.copy_errors else []
    return next(iter(known or only), None)
