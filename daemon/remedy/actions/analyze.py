"""ANALYZE."""

from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.application_code import on_owners_path
from diagnosis.fixes.actions.maintenance import Analyze
from monitor.db.reader import Reader
from monitor.errors import QueryFailed

LOCK_SECONDS = 5
"""Its lock stops neither reads nor writes, and autovacuum yields to it only after deadlock_timeout."""


class AnalyzeRunner(Runner[Analyze]):
    fires_event_triggers = False

    def recheck(self) -> None:
        for name, oid in self.action.table_oids.items():
            self.require_table(name, oid, or_database_owner=True)

    @staticmethod
    def applied_by_others(action: Analyze, reader: Reader, since: datetime) -> str | None:
        analysed = """SELECT bool_and(coalesce(greatest(pg_stat_get_last_analyze_time(oid),
                                                        pg_stat_get_last_autoanalyze_time(oid)) > %s, false))
                      FROM unnest(%s::oid[]) AS oid"""
        return "ANALYZE has run" if reader.run(analysed, (since, list(action.table_oids.values())))[0][0] else None

    def apply(self) -> None:
        for oid, statement in zip(self.action.table_oids.values(), self.action.statements(), strict=True):
            with on_owners_path(self.admin, oid):
                warnings = self.admin.execute(statement, lock_seconds=LOCK_SECONDS)
            if warnings:  # A table that it may not analyse is skipped with a warning, and no error.
                raise QueryFailed(warnings[0], "01000")
