"""The sessions that began before a setting was changed, and do not have it, or keep plans from before it."""

from collections.abc import Collection
from dataclasses import dataclass

from diagnosis.fixes.actions.base import ActionData
from monitor.sql.tokens import parameter_numbers
from monitor.watcher import Watcher
from monitor.workload.sessions import Session, read_sessions

MAX_WAIT_SECONDS = 10
"""How long to wait for a first new session. A pool may keep its connections for hours."""


@dataclass(frozen=True)
class OldSessions:
    watcher: Watcher
    action: ActionData
    changed_at: float
    """By the server's clock."""

    def _is_older(self, session: Session) -> bool:
        return session.is_client and not session.is_own and (session.started_at or 0) < self.changed_at

    def includes(self, session: Session) -> bool:
        if (audience := self.action.audience) is None:
            return False
        is_meant = audience.role in (None, session.role) and audience.database in (None, session.database)
        return is_meant and self._is_older(session)

    def _everyone(self) -> list[Session]:
        with self.watcher.target.server.read() as reader:
            return read_sessions(reader)

    def connected(self, pids: Collection[int] | None = None) -> list[Session]:
        if self.action.audience is None:
            return []
        return [one for one in self._everyone() if self.includes(one) and (pids is None or one.pid in pids)]

    def clients(self, pids: Collection[int] | None = None) -> tuple[str, ...]:
        return tuple(sorted({session.client for session in self.connected(pids)}))

    def clients_with_old_plans(self, pids: Collection[int] | None = None) -> tuple[str, ...]:
        """Those that send parameters, and so may have prepared their statements."""
        if not self.action.leaves_cached_plans or self.action.audience:
            return ()
        older = (one for one in self._everyone() if self._is_older(one) and (pids is None or one.pid in pids))
        return tuple(sorted({session.client for session in older if parameter_numbers(session.query)}))


def waiting_for(clients: tuple[str, ...]) -> str:
    return f"Only new sessions get it, and none has run the query yet. These must reconnect: {', '.join(clients)}."
