"""ANALYZE."""

from daemon.remedy.actions.base import Runner
from diagnosis.fixes import Analyze
from monitor.errors import QueryFailed

LOCK_SECONDS = 5
"""Its lock stops neither reads nor writes, and autovacuum yields to it only after deadlock_timeout."""


class AnalyzeRunner(Runner[Analyze]):
    def recheck(self) -> None:
        self.admin.require_primary()
        for name, oid in self.action.table_oids.items():
            self.admin.require_table(name, oid, or_database_owner=True)

    def apply(self) -> None:
        for statement in self.action.statements():
            # A table that it may not analyse is skipped with a warning, and no error.
            if warnings := self.admin.execute(statement, lock_seconds=LOCK_SECONDS):
                raise QueryFailed(warnings[0], "01000")
