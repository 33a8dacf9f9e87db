"""Drops indexes, and builds them again from their kept definitions."""

from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.actions.index_work import drop_concurrently, require_room, table_named, validity_of
from daemon.remedy.admin import LONG_LOCK_SECONDS
from diagnosis.fixes.actions.indexes import DropIndexes
from monitor.collectors.index_use import read_index_use
from monitor.db.catalog import Index, Table
from monitor.db.reader import Reader
from monitor.errors import Refused
from monitor.sql.index_definitions import shape_of
from profiler.plans.index_size import index_bytes


class DropIndexesRunner(Runner[DropIndexes]):
    def recheck(self) -> None:
        action, reader = self.action, self.admin.reader
        self.require_table(action.table, action.table_oid)
        table = table_named(reader, action.table)
        for kept in action.indexes:
            family = table.family_of(kept.name) if table else ()
            leaves = {one.name: one.definition for one in family[1:] if not one.is_partitioned}
            if not table or not family or (family[0].definition, leaves) != (kept.definition, kept.partitions or {}):
                raise Refused(f"{kept.name} was dropped or changed since the diagnosis: diagnose again.")
            if family[0].enforces_something:
                raise Refused(f"{kept.name} now enforces a constraint: diagnose again.")
            if reader.run("SELECT FROM pg_class WHERE oid = to_regclass(%s) AND reltablespace <> 0", (kept.name,)):
                raise Refused(f"{kept.name} has a tablespace of its own, which an undo would lose: drop it by hand.")
            if action.are_needless:
                self._require_needless(table, family)

    def _require_needless(self, table: Table, family: tuple[Index, ...]) -> None:
        index, going = family[0], {kept.name for kept in self.action.indexes}
        if any(index.is_copy_of(other) for other in table.indexes if other.root_name not in going):
            return
        equals = [other for other in table.indexes if index.is_copy_of(other)]
        alike = [*family, *(one for other in equals for one in table.family_of(other.name))]
        if any(one.scans for one in alike):
            raise Refused(f"{index.name} has been scanned since the diagnosis: diagnose again.")
        target = self.admin.watcher.target
        with target.server.read(self.action.database) as reader:
            use = read_index_use(reader, target, self.action.database)
        if not any(one.oid in use.long_unscanned for one in alike):
            raise Refused(f"{index.name} may be in use, since {use.doubt}: diagnose again.")

    def apply(self) -> None:
        for index in self.action.indexes:
            if index.partitions is None:
                self.admin.execute(index.drop(), lock_seconds=LONG_LOCK_SECONDS)
            else:
                self.admin.execute_briefly_locking(index.drop())

    def undo(self) -> None:
        self.admin.require_primary()
        self.admin.require_table(self.action.table, self.action.table_oid)
        for index in self.action.indexes:
            for name, build in index.builds().items():
                is_valid = validity_of(self.admin.reader, name)
                if name == index.name and index.partitions is not None:
                    if is_valid is None:
                        self.admin.execute_briefly_locking(build, is_cleanup=True)
                elif not is_valid:
                    if is_valid is False:
                        drop_concurrently(self.admin, name)
                    self._require_room_for(build)
                    self.admin.execute(build, lock_seconds=LONG_LOCK_SECONDS, is_cleanup=True)

    def _require_room_for(self, build: str) -> None:
        table = table_named(self.admin.reader, self.action.table)
        if table and (parts := [one for one in table.parts if f" ON {one.name} " in build]):
            require_room(self.admin, index_bytes(table, parts, shape_of(build)))

    def recover(self) -> bool:
        if all(validity_of(self.admin.reader, index.name) is None for index in self.action.indexes):
            return True
        self.undo()
        return False

    @staticmethod
    def applied_by_others(action: DropIndexes, reader: Reader, since: datetime) -> str | None:
        are_gone = all(validity_of(reader, index.name) is None for index in action.indexes)
        return "the indexes were dropped" if are_gone and table_named(reader, action.table) else None
