"""Sessions, waits and blockers."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

from monitor.collectors.base import Collector, Target
from monitor.db.connection import APPLICATION_NAME
from monitor.db.reader import Query, Reader
from monitor.errors import BlindSpot, QueryFailed
from monitor.signals import Metric, Reading
from monitor.sql.identity import fingerprint
from monitor.sql.redaction import sql_without_passwords
from monitor.workload.lock_queues import blockers_from_locks, find_queues
from monitor.workload.sessions import (
    LOCKS_QUERY,
    MOST_ASKED,
    SESSIONS,
    ConnectionGroup,
    LockQueue,
    Session,
    SessionSample,
    read_sessions,
)

FINISHED_SESSIONS_KEPT = 20
"""An idle session shows how long its last statement took, which is the only latency without pg_stat_statements."""
GROUPS_KEPT = 50
ENGAGED_SECONDS = 0.1
QUEUE_MEMORY_SECONDS = 10
"""Waiters with a lock_timeout leave and come back. It is still one queue."""
LONG_QUEUE, KNOWN_QUEUE_SECONDS = 100, 15
"""Once so many have waited for so long, every second sample is left out: each is costly, and says little new."""
_WORKERS = ("client backend", "parallel worker")


@dataclass(frozen=True)
class _Limit:
    connections: int


_LIMIT_QUERY = Query("connection_limit", _Limit)


class SessionCollector(Collector):
    name = "sessions"
    cadence = "sessions"
    metrics = (
        Metric.SERVER_UP,  # The watcher reads it, from whether this collector gets through.
        Metric.CONNECTIONS,
        Metric.CONNECTIONS_USED,
        Metric.ACTIVE_SESSIONS,
        Metric.BLOCKED_SESSIONS,
        Metric.IDLE_TRANSACTIONS,
        Metric.OLDEST_TRANSACTION,
        Metric.LOCK_QUEUE,
    )

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._sampled_at, self._intervals_apart = 0.0, 1
        self._lacks_function_on: int | None = None
        """The connection on which pg_blocking_pids was missing or denied."""
        self._limit_by_connection: dict[int, int] = {}
        self._holders_seen: dict[tuple[int, float | None], tuple[float, float]] = {}

    def collect(self, now: float) -> list[Reading]:
        server = self.target.server
        with server.read(sampling=True) as reader:
            with self.unless_rejected("sessions"):
                everyone = self._read_sessions(reader)
            waiting = sum(session.wait_type == "Lock" for session in everyone)
            needs_locks = waiting > (0 if self._lacks_function_on == server.connects else MOST_ASKED)
            is_anyone_blocked = needs_locks or any(session.blocked_by for session in everyone)
            locks = self.try_rows(reader, LOCKS_QUERY, "The locks") if is_anyone_blocked else []
            if server.connects not in self._limit_by_connection:
                self._limit_by_connection = {server.connects: reader.rows(_LIMIT_QUERY)[0].connections}
        if needs_locks:
            blockers = blockers_from_locks(everyone, locks or [])
            for session in everyone:
                session.blocked_by = blockers.get(session.pid, []) if session.wait_type == "Lock" else []
        (limit,) = self._limit_by_connection.values()
        seconds = min(abs(now - self._sampled_at), self._intervals_apart * self.target.intervals.sessions_interval)
        self._sampled_at = now

        workers = {s.pid: s.started_at or 0 for s in everyone if s.backend_type in _WORKERS and not s.is_own}
        self.target.workers = workers if self.target.facts and self.target.facts.can_monitor else None

        watches = cache(self.target.config.watches)
        by_pid = {session.pid: session for session in everyone}
        queues = [
            self._with_earlier_waits(queue, by_pid.get(queue.holder_pid), now)
            for queue in find_queues(everyone, locks or [])
            if any(watches(by_pid[pid].database) for pid in queue.waiters)
        ]
        is_known = any(len(one.waiters) >= LONG_QUEUE and one.seconds >= KNOWN_QUEUE_SECONDS for one in queues)
        self._intervals_apart = 2 if is_known else 1
        queued = {pid for queue in queues for pid in (queue.holder_pid, *queue.waiters)}
        watched = [s for s in everyone if s.application != APPLICATION_NAME and watches(s.database)]
        # A listener that does not read its notifications is idle, and still holds a snapshot.
        busy = {s.pid for s in watched if s.state not in (None, "idle") or (s.is_client and s.transaction_started_at)}
        finished = [s.pid for s in watched if s.state == "idle" and s.state_seconds <= seconds]
        kept = queued | busy | set(finished[:FINISHED_SESSIONS_KEPT])
        # Without pg_monitor the type of another role's backend is hidden, but only clients have a role and a database.
        connected = [s for s in everyone if s.is_client or (s.backend_type is None and s.role and s.database)]
        groups = Counter((s.client, s.role, s.database, s.address, s.state) for s in connected)
        clients = [session for session in watched if session.is_client and not session.is_own]
        sample = SessionSample(
            seconds,
            tuple(_for_storage(session) for session in everyone if session.pid in kept),
            tuple(ConnectionGroup(*group, count) for group, count in groups.most_common(GROUPS_KEPT)),
            tuple(locks or ()),
            tuple(queues),
            sum(not s.blocked_by and (s.is_active or s.state_seconds <= ENGAGED_SECONDS) for s in clients),
        )
        self.target.history.append(SESSIONS, now, sample)
        activity = [
            Reading(Metric.ACTIVE_SESSIONS, sum(s.is_active for s in clients)),
            Reading(Metric.BLOCKED_SESSIONS, sum(bool(s.blocked_by) for s in clients)),
            Reading(Metric.IDLE_TRANSACTIONS, sum((s.state or "").startswith("idle in") for s in clients)),
            Reading(Metric.OLDEST_TRANSACTION, max((s.transaction_seconds for s in clients), default=0)),
            *(Reading(Metric.LOCK_QUEUE, queue.seconds, queue.holder) for queue in queues),
            *([] if queues else [Reading(Metric.LOCK_QUEUE, 0)]),
        ]
        untracked = sum(session.state == "disabled" for session in clients)
        unseen = "Some sessions' activity cannot be seen, since track_activities is off for them"
        self.blind_spots = [BlindSpot(unseen, "set track_activities = on.")] if untracked else []
        if untracked or any(session.backend_type is None for session in connected):
            activity = [reading for reading in activity if reading.value]
        unread = () if locks is not None else (Metric.LOCK_QUEUE, Metric.BLOCKED_SESSIONS if needs_locks else None)
        return [
            Reading(Metric.CONNECTIONS, len(connected)),
            Reading(Metric.CONNECTIONS_USED, len(connected) / limit),
            *(reading for reading in activity if reading.metric not in unread),
        ]

    def pause_after(self, seconds: float) -> float:
        return (self._intervals_apart - 1) * self.target.intervals.sessions_interval

    def _read_sessions(self, reader: Reader) -> list[Session]:
        if self._lacks_function_on != self.target.server.connects:
            try:
                return read_sessions(reader, with_blockers=True)
            except QueryFailed as failure:
                if "pg_blocking_pids" not in str(failure):
                    raise
                self._lacks_function_on = self.target.server.connects
                reader.end_transaction()
        return read_sessions(reader)

    def _with_earlier_waits(self, queue: LockQueue, holder: Session | None, now: float) -> LockQueue:
        if holder is None:
            return queue
        self._holders_seen = {
            key: seen for key, seen in self._holders_seen.items() if 0 <= now - seen[1] <= QUEUE_MEMORY_SECONDS
        }
        key = (holder.pid, holder.transaction_started_at or holder.state_changed_at)
        if key[1] is None:
            return queue
        first_blocked = min(self._holders_seen.get(key, (now, now))[0], now - queue.seconds)
        self._holders_seen[key] = (first_blocked, now)
        return replace(queue, seconds=now - first_blocked)


def _for_storage(session: Session) -> Session:
    query = sql_without_passwords(session.query)
    key = session.query_key or (query and fingerprint(query))
    return (
        session if (query, key) == (session.query, session.query_key) else replace(session, query=query, query_key=key)
    )
