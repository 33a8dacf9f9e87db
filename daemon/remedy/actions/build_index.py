"""Builds an index without blocking reads or writes, and leaves no invalid one behind."""

from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.actions.index_work import drop_concurrently, require_room, table_named
from daemon.remedy.admin import LONG_LOCK_SECONDS
from daemon.remedy.application_code import on_path, require_safe_expressions
from diagnosis.fixes.actions.indexes import BuildIndex, NewIndex
from monitor.db.catalog import Index, Table
from monitor.db.connection import Reader
from monitor.errors import Refused
from profiler.plans.index_design import IndexDesign


def _equal_indexes(action: BuildIndex, table: Table) -> list[Index]:
    design = IndexDesign.of_keys(action.method, action.keys)
    return [other for other in table.indexes_on(table.relation) if design.is_served_by(other)]


class BuildIndexRunner(Runner[BuildIndex]):
    def recheck(self) -> None:
        action, parts = self.action, []
        for index in action.indexes:
            self.require_table(index.table, index.table_oid)
            table = table_named(self.admin.reader, index.table)
            types = {column.bare_name: column.type for column in table.columns.values()} if table else {}
            if table is None or not action.column_types.items() <= types.items():
                raise Refused(f"The columns of {index.table} have changed since the diagnosis: diagnose again.")
            if action.search_path:
                keys = ", ".join(key.removesuffix(" DESC").removesuffix(" text_pattern_ops") for key in action.keys)
                reading = f"SELECT {keys} FROM ONLY {index.table}"
                require_safe_expressions(self.admin, index.table_oid, reading, action.search_path)
            same_name = [other for other in table.indexes if other.name == index.qualified_name]
            if others := _equal_indexes(action, table) or same_name:
                raise Refused(f"{index.table} now has such an index, {others[0].name}, so none was added.")
            if index != action.parent:
                parts.append(table.relation)
            # With a partition that is new, the parent's index would stay invalid.
            elif {part.oid for part in table.parts} != {part.table_oid for part in action.parts}:
                raise Refused(f"The partitions of {index.table} have changed since the diagnosis: diagnose again.")
        require_room(self.admin, parts, action.keys)

    def apply(self) -> None:
        action = self.action
        # An expression is spelled for the application's search_path.
        with on_path(self.admin, action.search_path or "pg_catalog"):
            for index in action.parts:
                self.admin.execute(action.create(index), lock_seconds=LONG_LOCK_SECONDS)
            for statement in action.adoption():
                self.admin.execute_briefly_locking(statement)
        self._analyze()

    def _analyze(self, *, is_cleanup: bool = False) -> None:
        """The planner knows nothing of an expression's values until the next ANALYZE."""
        with on_path(self.admin, self.action.search_path or "pg_catalog"):
            for statement in self.action.analyses():
                self.admin.execute(statement, lock_seconds=LONG_LOCK_SECONDS, is_cleanup=is_cleanup)

    def undo(self) -> None:
        self.admin.require_primary()
        for index in reversed(self.action.indexes):
            if self._validity(index) is None:
                continue
            if index == self.action.parent:
                self.admin.execute_briefly_locking(f"DROP INDEX {index.qualified_name}", is_cleanup=True)
            else:
                drop_concurrently(self.admin, index.qualified_name)

    def recover(self) -> bool:
        if not all(map(self._validity, self.action.indexes)):
            self.undo()
            return False
        self._analyze(is_cleanup=True)
        return True

    @staticmethod
    def applied_by_others(action: BuildIndex, reader: Reader, since: datetime) -> str | None:
        """Under any name, and with more columns too."""
        found = []
        for part in action.parts:
            table = table_named(reader, part.table)
            if not (valid := [index for index in _equal_indexes(action, table) if index.is_valid] if table else []):
                return None
            found.append(valid[0].root_name)
        return f"{found[0]} was built"

    def _validity(self, index: NewIndex) -> bool | None:
        """None when our table has no index of that name."""
        found = self.admin.reader.run(
            """SELECT i.indisvalid FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
               WHERE i.indrelid = %s::oid AND c.relname = %s""",
            (index.table_oid, index.name),
        )
        return bool(found[0][0]) if found else None
