"""Sets a role's connection limit."""

from daemon.remedy.actions.base import Runner
from daemon.remedy.admin import BRIEF_LOCK_SECONDS
from diagnosis.fixes.actions.sessions import LimitRole
from monitor.errors import Refused


class LimitRoleRunner(Runner[LimitRole]):
    def recheck(self) -> None:
        self.admin.require_primary()
        self.admin.require_unprotected_login(self.action.role)
        if self._limit() != self.action.was:
            raise Refused(f"The limit of role {self.action.role} has changed, or cannot be set: diagnose again.")

    def apply(self) -> None:
        self.admin.execute_or_refuse(self.action.statements()[0], "give it CREATEROLE, and ADMIN on that role.")

    def undo(self) -> None:
        if self._limit() not in (self.action.limit, self.action.was):
            raise Refused(f"The limit of role {self.action.role} has been changed since the fix: undo it by hand.")
        self.admin.execute(self.action.undo()[0], lock_seconds=BRIEF_LOCK_SECONDS, is_cleanup=True)

    def recover(self) -> bool:
        return self._limit() == self.action.limit

    def _limit(self) -> int | None:
        """A superuser's is not enforced, and backups and standbys must never be turned away."""
        limit = "SELECT rolconnlimit FROM pg_roles WHERE rolname = %s AND NOT rolsuper AND NOT rolreplication"
        return next((found for (found,) in self.admin.reader.run(limit, (self.action.role,))), None)
