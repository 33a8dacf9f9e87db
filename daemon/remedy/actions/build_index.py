"""Builds an index without blocking reads or writes, and leaves no invalid one behind."""

from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.actions.index_work import drop_concurrently, require_room, size_on, table_named
from daemon.remedy.admin import LONG_LOCK_SECONDS
from daemon.remedy.application_code import on_path, require_safe_expressions
from diagnosis.fixes.actions.indexes import BuildIndex, NewExtension, NewIndex
from monitor.db.catalog import Index, Table
from monitor.db.facts import find_extension
from monitor.db.reader import Reader
from monitor.errors import Refused
from profiler.plans.index_matching import covers


def _equal_indexes(action: BuildIndex, table: Table) -> list[Index]:
    shape = action.shape
    return [other for other in table.indexes_on(table.relation) if covers(other.shape, shape, action.ordered_keys)]


class BuildIndexRunner(Runner[BuildIndex]):
    def recheck(self) -> None:
        action = self.action
        for index in action.indexes:
            self.require_table(index.table, index.table_oid)
            table = table_named(self.admin.reader, index.table)
            types = {column.bare_name: column.type for column in table.columns.values()} if table else {}
            if table is None or not action.column_types.items() <= types.items():
                raise Refused(f"The columns of {index.table} have changed since the diagnosis: diagnose again.")
            if action.search_path:
                reading = action.shape.reading(index.table)
                require_safe_expressions(self.admin, index.table_oid, reading, action.search_path)
            same_name = [other for other in table.indexes if other.name == index.qualified_name]
            if others := _equal_indexes(action, table) or same_name:
                raise Refused(f"{index.table} now has such an index, {others[0].name}, so none was added.")
            # With a partition that is new, the parent's index would stay invalid.
            if index == action.parent and {one.oid for one in table.parts} != {one.table_oid for one in action.parts}:
                raise Refused(f"The partitions of {index.table} have changed since the diagnosis: diagnose again.")
        if action.extension:
            self._require_creatable(action.extension)
        require_room(self.admin, self.size())

    def size(self) -> float:
        return sum(size_on(self.admin.reader, index.table, self.action.shape) for index in self.action.parts)

    def _require_creatable(self, extension: NewExtension) -> None:
        reader = self.admin.reader
        if installed := find_extension(reader, extension.name):
            if installed.quoted_schema != extension.quoted_schema:
                raise Refused(f"{extension.name} is now in the schema {installed.quoted_schema}: diagnose again.")
            return
        # A trusted extension's script runs as a superuser, and so would the event triggers that it fires.
        ((is_available, may_create, database, trigger),) = reader.run(
            """SELECT %s IN (SELECT name FROM pg_available_extensions),
                      has_database_privilege(current_database(), 'CREATE'), quote_ident(current_database()),
                      (SELECT min(quote_ident(e.evtname))
                       FROM pg_event_trigger AS e JOIN pg_proc AS p ON p.oid = e.evtfoid
                       JOIN pg_roles AS r ON r.oid = p.proowner
                       WHERE e.evtenabled <> 'D' AND NOT p.prosecdef AND NOT r.rolsuper)""",
            (extension.name,),
        )
        if not is_available:
            raise Refused(f"{extension.name} is not available on this server: install PostgreSQL's contrib modules.")
        if trigger:
            raise Refused(f"It would run the event trigger {trigger} as a superuser: run {extension.create()} by hand.")
        if not may_create:
            grant = f"GRANT CREATE ON DATABASE {database} TO {self.admin.facts.role};"
            raise Refused(f"The fixing role may not create extensions: run {extension.create()} by hand, or {grant}")

    def apply(self) -> None:
        action = self.action
        if action.extension and not find_extension(self.admin.reader, action.extension.name):
            self.admin.execute_or_refuse(action.extension.create(), f"run {action.extension.create()} by hand.")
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
