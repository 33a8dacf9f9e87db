"""Builds an index without blocking reads or writes, and leaves no invalid one behind."""

import time

from daemon.remedy.actions.base import Runner
from daemon.remedy.admin import BRIEF_LOCK_SECONDS, PATIENT_LOCK_SECONDS
from diagnosis.fixes import BuildIndex, NewIndex
from monitor.catalog import read_table, split_name
from monitor.errors import QueryFailed, Refused
from profiler.index_design import IndexDesign

BRIEF_LOCK_ATTEMPTS = 5


class BuildIndexRunner(Runner[BuildIndex]):
    @property
    def _indexes(self) -> list[NewIndex]:
        return [index for index in (*self.action.parts, self.action.parent) if index]

    def recheck(self) -> None:
        action, reader = self.action, self.admin.reader
        self.admin.require_primary()
        design = IndexDesign.of_keys(action.method, action.keys)
        for index in self._indexes:
            self.admin.require_table(index.table, index.table_oid)
            table = read_table(reader, *split_name(reader, index.table))
            types = {column.bare_name: column.type for column in table.columns.values()} if table else {}
            if table is None or not action.column_types.items() <= types.items():
                raise Refused(f"The columns of {index.table} have changed since the diagnosis: diagnose again.")
            for other in table.indexes_on(table.relation):
                if design.is_served_by(other) or other.name == index.qualified_name:
                    raise Refused(f"{index.table} now has such an index, {other.name}, so none was added.")
            # With a partition that is new, the parent's index would stay invalid.
            if index == action.parent and {part.oid for part in table.parts} != {i.table_oid for i in action.parts}:
                raise Refused(f"The partitions of {index.table} have changed since the diagnosis: diagnose again.")

    def apply(self) -> None:
        if self.action.search_path:
            self.admin.set(search_path=self.action.search_path)
        for index in self.action.parts:
            self.admin.execute(self.action.create(index), lock_seconds=PATIENT_LOCK_SECONDS)
        for statement in self.action.adoption():
            self._with_brief_lock(statement)
        # The planner knows nothing of an expression's values until the next ANALYZE.
        for statement in self.action.analyses():
            self.admin.execute(statement, lock_seconds=PATIENT_LOCK_SECONDS)

    def undo(self) -> None:
        self.admin.require_primary()
        for index in reversed(self._indexes):
            if self._validity(index) is None:
                continue
            if index == self.action.parent:
                self._with_brief_lock(f"DROP INDEX {index.qualified_name}", is_cleanup=True)
            else:
                drop = f"DROP INDEX CONCURRENTLY {index.qualified_name}"
                self.admin.execute(drop, lock_seconds=PATIENT_LOCK_SECONDS, is_cleanup=True)

    def recover(self) -> bool:
        if all(map(self._validity, self._indexes)):
            return True
        self.undo()
        return False

    def _validity(self, index: NewIndex) -> bool | None:
        """None when our table has no index of that name."""
        found = self.admin.reader.run(
            """SELECT i.indisvalid FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
               WHERE i.indrelid = %s::oid AND c.relname = %s""",
            (index.table_oid, index.name),
        )
        return bool(found[0][0]) if found else None

    def _with_brief_lock(self, statement: str, *, is_cleanup: bool = False) -> None:
        for attempts_left in reversed(range(BRIEF_LOCK_ATTEMPTS)):
            try:
                self.admin.execute(statement, lock_seconds=BRIEF_LOCK_SECONDS, is_cleanup=is_cleanup)
                return
            except QueryFailed as failure:
                if failure.sqlstate != "55P03" or not attempts_left:
                    raise
                time.sleep(BRIEF_LOCK_SECONDS)  # Lets through those who queued behind the attempt.
