"""The locks that are held on a table, even where nobody waits for them. Autovacuum does not wait: it skips."""

from collections.abc import Iterable
from dataclasses import dataclass

from monitor import units
from monitor.artifacts import Artifact, ArtifactType, session_artifact
from monitor.db.connection import APPLICATION_NAME
from monitor.db.reader import Query, Reader, as_array
from monitor.workload.lock_modes import CONFLICTS

VACUUM_LOCK, BUILD_LOCK, EXCLUSIVE_LOCK = "ShareUpdateExclusiveLock", "ShareLock", "AccessExclusiveLock"
LASTING_SECONDS = 5
"""As long as a fix waits for its lock. An ordinary transaction has ended well before."""
IDLE_SECONDS = 2
"""A client that is at work sends its next statement sooner."""
LONG_WORK_SECONDS = 60
"""A transaction that only reads or writes rows, and is still at work, is expected to end until it is this old."""

_STRONG = CONFLICTS[VACUUM_LOCK]


def is_lasting_transaction(seconds: float, idle_seconds: float) -> bool:
    return seconds >= (LASTING_SECONDS if idle_seconds >= IDLE_SECONDS else LONG_WORK_SECONDS)


@dataclass(frozen=True)
class TableLock:
    pid: int
    prepared_id: str | None
    oid: int
    mode: str
    client: str
    seconds: float
    """The age of its transaction. The server does not say when a lock was taken."""
    idle_seconds: float
    is_autovacuum: bool

    @property
    def holder(self) -> Artifact:
        return Artifact(ArtifactType.PREPARED, self.prepared_id) if self.prepared_id else session_artifact(self.pid)

    @property
    def who(self) -> str:
        return f"the prepared transaction {self.prepared_id}" if self.prepared_id else f"{self.client} (pid {self.pid})"

    @property
    def state(self) -> str:
        idle = f", idle for {units.duration(self.idle_seconds)}" if self.pid and self.idle_seconds >= 1 else ""
        return f"open for {units.duration(self.seconds)}{idle}"

    @property
    def is_lasting(self) -> bool:
        if self.mode in _STRONG:
            return self.seconds >= LASTING_SECONDS
        return is_lasting_transaction(self.seconds, self.idle_seconds)

    def blocks(self, wanted: str) -> bool:
        return self.mode in CONFLICTS[wanted]


_LOCKS_QUERY = Query("table_locks", TableLock, is_shared=True)


def read_table_locks(reader: Reader, oids: Iterable[int]) -> list[TableLock]:
    """In the reader's database, the oldest first."""
    return reader.rows(_LOCKS_QUERY, oids=as_array(oids), own=APPLICATION_NAME)


def locks_against_vacuum(reader: Reader, oid: int) -> list[TableLock]:
    return [lock for lock in read_table_locks(reader, [oid]) if lock.blocks(VACUUM_LOCK) and not lock.is_autovacuum]
