"""Takes away the options that keep autovacuum from a table."""

from daemon.remedy.actions.analyze import LOCK_SECONDS
from daemon.remedy.actions.base import Runner
from diagnosis.fixes.actions.maintenance import ResetTableOptions
from monitor.errors import Refused


class ResetTableOptionsRunner(Runner[ResetTableOptions]):
    def recheck(self) -> None:
        self.require_table(self.action.table, self.action.table_oid)
        if self._options() != self.action.options:
            raise Refused(f"The options of {self.action.table} have changed since the diagnosis: diagnose again.")

    def apply(self) -> None:
        self.admin.execute(self.action.statements()[0], lock_seconds=LOCK_SECONDS)

    def undo(self) -> None:
        self.admin.require_table(self.action.table, self.action.table_oid)
        if self._options() not in ({}, self.action.options):
            raise Refused(f"The options of {self.action.table} have been set since the fix: undo it by hand.")
        self.admin.execute(self.action.undo()[0], lock_seconds=LOCK_SECONDS, is_cleanup=True)

    def recover(self) -> bool:
        return not self._options()

    def _options(self) -> dict[str, str]:
        listing = "SELECT o.* FROM pg_class AS c, pg_options_to_table(c.reloptions) AS o WHERE c.oid = %s::oid"
        found = self.admin.reader.run(listing, (self.action.table_oid,))
        return {name: value for name, value in found if name in self.action.options}
