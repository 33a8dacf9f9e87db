"""Sessions and their locks at one instant, and the queues that they form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from monitor.artifacts import Artifact, ArtifactType
from monitor.db.connection import APPLICATION_NAME
from monitor.db.encodings import codec_of
from monitor.db.reader import Query, Reader
from monitor.history.store import Stream

FIX_APPLICATION_NAME = f"{APPLICATION_NAME} fix"
PREPARED_PID = 0
"""How pg_blocking_pids names a prepared transaction."""
SETTLED_SECONDS = 0.1


@dataclass
class Session:
    """`query` is the running statement, or else the last one. Ages are by the server's clock.

    It is not frozen only because that would make each of the hundreds in a sample five times as slow to create.
    """

    pid: int
    started_at: float | None
    backend_type: str | None
    database: str | None
    role: str | None
    application: str
    address: str
    state: str | None
    wait_type: str | None
    wait_event: str | None
    query: str
    is_query_cut: bool
    query_key: str
    transaction_started_at: float | None
    transaction_seconds: float
    query_seconds: float
    state_seconds: float
    state_changed_at: float | None
    has_written: bool
    blocked_by: list[int]
    """In a long queue, the holders and only the first of those that wait ahead of it."""

    @property
    def is_own(self) -> bool:
        return self.application in (APPLICATION_NAME, FIX_APPLICATION_NAME)

    @property
    def is_client(self) -> bool:
        return self.backend_type == "client backend"

    @property
    def is_active(self) -> bool:
        return self.state == "active"

    @property
    def client(self) -> str:
        return self.application or (f"{self.role}@{self.address}" if self.role else self.backend_type or "unknown")

    @property
    def statement(self) -> Artifact:
        return Artifact(ArtifactType.QUERY, self.query_key, self.database)

    @property
    def wait(self) -> str:
        return f"{self.wait_type}:{self.wait_event}" if self.wait_type else "CPU"


@dataclass(frozen=True)
class Lock:
    pid: int
    key: str
    type: str
    relation_oid: int | None
    mode: str
    granted: bool
    wait_seconds: float
    prepared_id: str | None


@dataclass(frozen=True)
class LockQueue:
    """All sessions that wait, directly or not, for a holder that is not itself waiting."""

    holder: Artifact
    holder_pid: int
    waiters: tuple[int, ...]
    """Nearest to the holder first."""
    seconds: float


@dataclass(frozen=True)
class ConnectionGroup:
    client: str
    role: str | None
    database: str | None
    address: str
    state: str | None
    count: int


@dataclass(frozen=True)
class SessionSample:
    seconds: float
    """The stretch of time that this sample stands for."""
    sessions: tuple[Session, ...]
    """All that are at work or in a transaction, and some that have just finished a statement."""
    connections: tuple[ConnectionGroup, ...]
    locks: tuple[Lock, ...] = ()
    queues: tuple[LockQueue, ...] = ()
    engaged: int = 0
    """Clients at work or just between two statements. On a saturated host most of them show as idle."""

    @cached_property
    def by_pid(self) -> dict[int, Session]:
        return {session.pid: session for session in self.sessions}

    @cached_property
    def awaited(self) -> dict[int, Lock]:
        return {lock.pid: lock for lock in self.locks if not lock.granted}

    def queue_of(self, holder: Artifact) -> LockQueue | None:
        return next((queue for queue in self.queues if queue.holder == holder), None)

    def in_cycles(self) -> list[Session]:
        """Those that wait for themselves, by way of others."""
        # Blockers are not read all at one instant, so a lock that is just changing hands can look like a cycle.
        settled = {pid for pid, lock in self.awaited.items() if lock.wait_seconds >= SETTLED_SECONDS}
        stuck = {session.pid: session for session in self.sessions if session.blocked_by and session.pid in settled}
        while True:
            awaited = {pid for session in stuck.values() for pid in session.blocked_by}
            loose = [pid for pid, s in stuck.items() if pid not in awaited or stuck.keys().isdisjoint(s.blocked_by)]
            if not loose:
                return list(stuck.values())
            stuck = {pid: session for pid, session in stuck.items() if pid not in loose}

    def path_to_holder(self, waiter: int, queue: LockQueue) -> list[int]:
        """The waiter and each waiter ahead of it, by the shortest way to the holder."""
        nearness = {pid: place for place, pid in enumerate((queue.holder_pid, *queue.waiters))}
        path = [waiter]
        while True:
            ahead = min((pid for pid in self.by_pid[path[-1]].blocked_by if pid in nearness), key=nearness.__getitem__)
            if ahead == queue.holder_pid:
                return path
            path.append(ahead)


SESSIONS = Stream("sessions", SessionSample, is_read_often=True)
SESSION_STEP = 60
"""The seconds between samples, once they are rolled up."""
MOST_ASKED = 20
"""With more waiters the server is not asked for their blockers: each call stops its whole lock manager, and lists
every waiter ahead."""
_BLOCKERS = f"""CASE WHEN wait_event_type = 'Lock'
                      AND count(*) FILTER (WHERE wait_event_type = 'Lock') OVER () <= {MOST_ASKED}
                     THEN pg_blocking_pids(pid) ELSE '{{}}' END"""
_WITH_BLOCKERS, _WITHOUT_BLOCKERS = (
    Query[tuple[Any, ...]]("sessions", tuple, is_shared=True, fragments=(("blockers", blockers),))
    for blockers in (_BLOCKERS, "'{}'::int[]")
)
_QUERY_PLACE = list(Session.__annotations__).index("query")
LOCKS_QUERY = Query("contended_locks", Lock)


def read_sessions(reader: Reader, *, with_blockers: bool = False) -> list[Session]:
    sessions = []
    for *fields, encoding in reader.rows(_WITH_BLOCKERS if with_blockers else _WITHOUT_BLOCKERS):
        sessions.append(session := Session(*fields))
        session.query = fields[_QUERY_PLACE].decode(codec_of(encoding or ""), "replace")
    return sessions
