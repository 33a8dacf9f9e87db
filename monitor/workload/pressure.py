"""Patterns of load that hurt, as opposed to a server that is merely busy."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from monitor.artifacts import Artifact
from monitor.history.store import History, readings_of
from monitor.host.samples import HOST, SATURATED_CPU
from monitor.host.server_size import DEFAULT_BUFFER_BYTES, PAGE_BYTES, ServerSize
from monitor.signals import Metric
from monitor.sql.classification import LOADS, WRITES
from monitor.workload.sessions import SESSIONS, Session, SessionSample
from monitor.workload.statements import (
    MAX_SESSION_SAMPLES,
    MIN_SIGHTINGS,
    SLOWDOWN,
    SLUGGISH_SECONDS,
    StatementLoad,
    workload_of,
)

NOTABLE_SHARE_OF_CORES = 0.0125
"""One slow query must use this much of the host: a fifth of a core out of 16."""
CROWDING_SHARE_OF_CORES, MIN_CROWDING_SESSIONS = 0.75, 1.5
"""Writers that keep this much of the host busy slow other work. A single writer never counts, even on one core."""
MIN_HARMFUL_SESSIONS = 0.5
"""Enough when other queries have measurably slowed down, before `ServerSize.load_scale`."""
CROWD, CROWD_PER_CORE = 8, 4
"""With this many busy clients, in all and per core, they mostly queue for the CPU."""
MANY_WAITERS, WAITERS_PER_CORE = 4, 0.25
"""On a busy server, fewer sessions than the larger of these are always in some wait."""
LONG_WAIT_SECONDS = 0.2
"""Locks and commits normally take milliseconds."""
LONG_LOCK_WAITERS, LONG_WAITERS = 2, 0.8
"""Sessions in long waits, on average: for locks, before `ServerSize.load_scale`, and for anything else."""
STALL_SECONDS = 2.5
"""A session that holds a lock this long is a blocker, and its waiters do not count as contention."""
TINY_TRANSACTION_WRITES = 2.2
"""Rows per commit: one or two, with a margin for counters that are read at different moments."""
MIN_LOOP_LENGTH, LOOP_SHARE = 10, 0.25
"""An N+1 loop makes this many calls per round, and this share of all the calls of its role."""
MIN_CALLS, SLOWED_FACTOR, SLOWED_SECONDS = 10, 3, 0.001
"""A query has slowed down if this many calls took three times as long as usual, and a millisecond more."""
MIN_MISS_SHARE, MIN_TURNOVERS, MIN_MISS_LOAD = 0.1, 2, 0.05
"""Cache misses matter from this share of all blocks, when they refill shared_buffers twice a second, and their queries
keep this many cores busy, before `ServerSize.load_scale`."""

ROW_WAITS = ("Lock:transactionid", "Lock:tuple")
FLUSH_WAITS = ("LWLock:WALWrite", "IO:WALSync", "IO:WalSync", "IO:WALWrite", "IO:WalWrite", "Timeout:CommitDelay")
_COMMIT_GATES = ("IPC:SyncRep", "Lock:object")
"""A commit also waits for a synchronous standby, and for its turn to queue a notification."""
_EXPLAINED_WAITS = (
    *ROW_WAITS, "CPU", "Client:", "Timeout:", "IO:", "LWLock:WAL", "LWLock:Buffer", "LWLock:ProcArray", "Lock:extend",
    "IPC:Parallel", "IPC:Hash", "IPC:Message", "IPC:Execute", "IPC:Bgworker", "IPC:BgWorker", "IPC:Buffer", "IPC:Proc",
    "IPC:Xact", "IPC:Checkpoint", "IPC:Backup", "Lock:virtualxid",
)  # fmt: skip


@dataclass(frozen=True)
class Stall:
    statement: StatementLoad
    wait: str
    sessions: float


@dataclass(frozen=True)
class Pressure:
    workload: Sequence[StatementLoad]
    samples: Sequence[SessionSample]
    size: ServerSize
    cpu_ratio: float
    commit_rate: float
    """At least 1, since a long transaction shows none. 0 where it is unknown."""

    @classmethod
    def read(cls, history: History, since: float, until: float) -> "Pressure":
        samples = [sample for _, sample in history.read(SESSIONS, since, until, at_most=MAX_SESSION_SAMPLES)]
        hosts = [host for _, host in history.read(HOST, since, until)]
        counted = [r for _, readings in history.read(readings_of("databases"), since, until) for r in readings]
        return cls(
            workload_of(history, samples, since, until),
            samples,
            ServerSize.read(history, until),
            statistics.median([host.cpu_ratio for host in hosts] or [0]),
            statistics.median(
                [max(1, reading.value) for reading in counted if reading.metric is Metric.COMMITS] or [0]
            ),
        )

    def statement(self, query: Artifact) -> StatementLoad | None:
        return next((s for s in self.workload if s.is_known_as(query)), None)

    @cached_property
    def working(self) -> list[Session]:
        """Each sample of an active client session, except those that wait behind a blocker."""
        blockers = {q.holder for sample in self.samples for q in sample.queues if q.seconds >= STALL_SECONDS}
        sightings = []
        for sample in self.samples:
            stuck = {pid for queue in sample.queues if queue.holder in blockers for pid in queue.waiters}
            stuck |= {session.pid for session in sample.in_cycles()}
            sightings += [
                s for s in sample.sessions if s.is_active and s.is_client and not (s.is_own or s.pid in stuck)
            ]
        return sightings

    def mean(self, sightings: Sequence[Session]) -> float:
        return len(sightings) / max(1, len(self.samples))

    def waiting(self, *waits: str) -> list[Session]:
        return [session for session in self.working if session.wait.startswith(waits)]

    def _dominates(self, waiters: Sequence[Session]) -> bool:
        sessions, share = self.mean(waiters), len(waiters) / max(1, len(self.working))
        many = max(MANY_WAITERS, WAITERS_PER_CORE * self.size.cores)
        return (sessions >= many and share >= 0.5) or (sessions >= 1.5 * many and share >= 0.25)

    @property
    def _lock_waiters(self) -> float:
        return LONG_LOCK_WAITERS * self.size.load_scale

    def _is_long(self, waiters: Sequence[Session], sessions: float) -> bool:
        ages = [waiter.query_seconds for waiter in waiters]
        return self.mean(waiters) >= sessions and statistics.fmean(ages) >= LONG_WAIT_SECONDS

    def _most_seen(self, sightings: Sequence[Session]) -> StatementLoad | None:
        return self.statement(Counter(session.statement for session in sightings).most_common(1)[0][0])

    def slow(self) -> list[StatementLoad]:
        """On a large host, a query must use more of it, unless it used to be faster."""

        def is_notable(statement: StatementLoad) -> bool:
            if statement.past and statement.latency >= SLOWDOWN * statement.past.seconds:
                return True
            is_slow_here = replace(statement, load=statement.load / self.size.load_scale).is_slow
            return is_slow_here and statement.working_load >= NOTABLE_SHARE_OF_CORES * self.size.cores

        return [s for s in self.workload if s.is_slow and not s.is_maintenance and is_notable(s)]

    def slow_to_plan(self) -> list[StatementLoad]:
        """They are fast by the counters, and yet keep sessions busy. In a crowd, every statement waits for a core."""
        return [
            s
            for s in (self.workload if self.engaged < max(CROWD, CROWD_PER_CORE * self.size.cores) else ())
            if s.uncounted_seconds >= max(SLUGGISH_SECONDS, SLOWDOWN * s.latency) and s.waits["CPU"] >= MIN_SIGHTINGS
            if s.whole_load >= NOTABLE_SHARE_OF_CORES * self.size.cores and not s.is_maintenance
        ]

    def row_contention(self) -> Stall | None:
        waiters = self.waiting(*ROW_WAITS)
        if (self._dominates(waiters) or self._is_long(waiters, self._lock_waiters)) and (
            statement := self._most_seen(waiters)
        ):
            return Stall(statement, "row locks", self.mean(waiters))
        return None

    def commit_contention(self) -> Stall | None:
        brief = [s for s in self.waiting(*_COMMIT_GATES) if s.query_seconds < LONG_WAIT_SECONDS]
        waiters = [*self.waiting(*FLUSH_WAITS), *brief]
        writes = [statement for statement in self.workload if statement.wal_records]
        rows = sum(max(statement.rows, statement.calls) / statement.seconds for statement in writes)
        if not writes or not self._dominates(waiters) or rows > TINY_TRANSACTION_WRITES * self.commit_rate > 0:
            return None
        # On a saturated host a few are always caught at the flush, while most wait for a core and show as idle.
        if self.cpu_ratio >= SATURATED_CPU and self.mean(waiters) < self.engaged / 4:
            return None
        ((wait, _),) = Counter(waiter.wait for waiter in waiters).most_common(1)
        return Stall(max(writes, key=lambda statement: statement.calls), wait, self.mean(waiters))

    def stall(self) -> Stall | None:
        """A wait that no other pattern accounts for."""
        unexplained = Counter(s.wait for s in self.working if not s.wait.startswith(_EXPLAINED_WAITS))
        for wait, _ in unexplained.most_common(1):
            waiters = self.waiting(wait)
            is_long = self._is_long(waiters, self._lock_waiters if wait.startswith("Lock:") else LONG_WAITERS)
            is_crowd = self._dominates(waiters) and not (wait in _COMMIT_GATES and self.commit_contention())
            if (is_crowd or is_long) and (statement := self._most_seen(waiters)):
                return Stall(statement, wait, self.mean(waiters))
        return None

    @cached_property
    def engaged(self) -> float:
        return statistics.fmean([sample.engaged for sample in self.samples] or [0])

    @cached_property
    def slowed(self) -> list[StatementLoad]:
        """The statements that read as many blocks as usual, but take much longer."""
        return [
            s
            for s in self.workload
            if s.past
            and s.calls >= MIN_CALLS
            and s.latency >= max(SLOWED_FACTOR * s.past.seconds, s.past.seconds + SLOWED_SECONDS)
            and s.per_call.blocks <= 1.5 * s.past.blocks + 1
            and s.share_waiting("Lock:") < 0.5
        ]

    def crowds(self, statements: Sequence[StatementLoad]) -> float:
        """The sessions with which these statements crowd out other work, or 0 if they hurt nobody."""
        sessions = sum(
            max(s.load, s.sessions) * (1 - s.share_waiting(*ROW_WAITS, "Lock:rel", "IPC:SyncRep")) for s in statements
        )
        work = [s for s in self.workload if s.command not in ("BEGIN", "COMMIT")]
        dominates = sum(s.working_load for s in statements) >= 0.5 * sum(s.working_load for s in work) > 0
        # A tiny statement spends most of its time in parsing, planning and its commit, which no counter has.
        is_most_sent = sum(s.rate for s in statements) >= 0.7 * sum(s.rate for s in work) > 0
        if (
            ((dominates and sessions >= MIN_CROWDING_SESSIONS) or is_most_sent)
            and self.cpu_ratio >= SATURATED_CPU
            and self.engaged >= max(CROWD, CROWD_PER_CORE * self.size.cores)
        ):
            return max(sessions, self.engaged)
        is_notable = dominates and sessions >= MIN_HARMFUL_SESSIONS * self.size.load_scale
        takes_the_host = sessions >= max(MIN_CROWDING_SESSIONS, CROWDING_SHARE_OF_CORES * self.size.cores)
        return sessions if takes_the_host or (is_notable and any(s not in statements for s in self.slowed)) else 0

    def floods(self) -> list[Stall]:
        """For inserts and for deletes: the heaviest statement represents the others."""
        found: list[Stall] = []
        busy = sum(max(s.load, s.sessions) for s in self.workload)
        if busy < MIN_HARMFUL_SESSIONS and self.engaged < CROWD:  # Then no statement's text needs reading.
            return found
        for commands in (LOADS, ("DELETE",)):
            group = [s for s in self.workload if s.command in commands and (s.rows or not s.calls)]
            if sessions := self.crowds([statement for statement in group if not statement.is_wasteful]):
                found.append(Stall(next(s for s in group if not s.is_wasteful), "its own crowd", sessions))
        return found

    def loop_around(self, statement: StatementLoad) -> tuple[StatementLoad | None, float] | None:
        """If it is sent in a loop: the statement whose rows drive that, where one does, and the calls in a round."""
        if statement.calls < 5 * MIN_LOOP_LENGTH or statement.command not in ("SELECT", "UPDATE") or statement.is_slow:
            return None
        sender = statement.artifact.database, statement.role
        companions = [other for other in self.workload if (other.artifact.database, other.role) == sender]
        # Among many statements, two counts match by chance. A loop that matters is also much of what its role sends.
        is_much_sent = statement.calls >= LOOP_SHARE * sum(other.calls for other in companions)
        for parent in companions if is_much_sent else ():
            is_listing = parent.command not in WRITES and parent.per_call.rows >= MIN_LOOP_LENGTH
            # A round may be under way at either end of the window.
            slack = max(0.03 * parent.rows, min(4 * parent.per_call.rows, 0.6 * parent.rows))
            if is_listing and abs(parent.rows - statement.calls) <= slack:
                return parent, parent.per_call.rows
        if statement.rate >= 2 * MIN_LOOP_LENGTH * self.commit_rate > 0:
            return None, statement.rate / self.commit_rate
        return None

    def buffer_churn(self) -> Stall | None:
        """Its `sessions` are turnovers a second. A low hit ratio does no harm while the misses are cheap and few."""
        buffers = self.size.buffer_bytes / PAGE_BYTES
        # A scan of over a quarter of shared_buffers uses a small ring of them, and would read as much with more.
        largest = max(self.size.buffer_bytes, DEFAULT_BUFFER_BYTES) / PAGE_BYTES / 4
        small = [s for s in self.workload if s.blocks_read and s.per_call.blocks < largest]
        if not small or sum(s.blocks_read for s in small) < MIN_MISS_SHARE * sum(s.blocks for s in small):
            return None
        turnover = sum(statement.blocks_read / statement.seconds for statement in small) / buffers
        is_starved = turnover >= MIN_TURNOVERS and sum(s.load for s in small) >= MIN_MISS_LOAD * self.size.load_scale
        if is_starved or self._dominates(self.waiting("IO:DataFileRead", "IO:AioIoCompletion")):
            return Stall(max(small, key=lambda statement: statement.blocks_read), "reads", turnover)
        return None
