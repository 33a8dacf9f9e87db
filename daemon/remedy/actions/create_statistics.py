"""Extended statistics."""

from datetime import datetime

from daemon.remedy.actions.analyze import LOCK_SECONDS
from daemon.remedy.actions.base import Runner
from daemon.remedy.application_code import on_owners_path
from diagnosis.fixes.actions.maintenance import CreateStatistics
from monitor.db.reader import Reader
from monitor.errors import Refused


class CreateStatisticsRunner(Runner[CreateStatistics]):
    def recheck(self) -> None:
        self.require_table(self.action.table, self.action.table_oid)
        if name := _statistics_on(self.action, self.admin.reader):
            raise Refused(f"{self.action.table} now has such statistics, {name}, so none were added.")

    def apply(self) -> None:
        create, analyze = self.action.statements()
        # Prepared statements are planned anew at the commit. After a later ANALYZE they might not be.
        with self.admin.reader.attempt():
            self.admin.execute_or_refuse(
                create, f"GRANT CREATE ON SCHEMA {self.action.quoted_schema} TO {self.admin.facts.role};"
            )
            with on_owners_path(self.admin, self.action.table_oid):
                self.admin.execute(analyze, lock_seconds=LOCK_SECONDS)

    def undo(self) -> None:
        self.admin.execute(self.action.undo()[0], lock_seconds=LOCK_SECONDS, is_cleanup=True)

    def recover(self) -> bool:
        return _statistics_on(self.action, self.admin.reader) == self.action.name

    @staticmethod
    def applied_by_others(action: CreateStatistics, reader: Reader, since: datetime) -> str | None:
        name = _statistics_on(action, reader)
        return f"the statistics {name} were created" if name else None


def _statistics_on(action: CreateStatistics, reader: Reader) -> str | None:
    found = reader.run(
        """SELECT stxname::text FROM pg_statistic_ext AS s WHERE stxrelid = %s::oid AND %s::text[] <@ ARRAY(
               SELECT quote_ident(attname) FROM pg_attribute
               WHERE attrelid = s.stxrelid AND attnum = ANY (s.stxkeys))""",
        (action.table_oid, list(action.columns)),
    )
    return found[0][0] if found else None
