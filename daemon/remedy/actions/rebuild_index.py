"""Rebuilds an invalid index concurrently, and leaves no second one behind."""

from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.actions.index_work import drop_concurrently, require_room, table_named, validity_of
from daemon.remedy.admin import LONG_LOCK_SECONDS
from daemon.remedy.application_code import on_owners_path
from diagnosis.fixes.actions.indexes import RebuildIndex
from diagnosis.fixes.index_fixes import LEFT_BY_REINDEX
from monitor.collectors.limits import INVALID_QUERY
from monitor.db.reader import Reader
from monitor.errors import Refused
from monitor.sql.index_definitions import index_body
from profiler.plans.index_size import index_bytes


class RebuildIndexRunner(Runner[RebuildIndex]):
    def recheck(self) -> None:
        action = self.action
        self.require_table(action.table, action.table_oid)
        table = table_named(self.admin.reader, action.table)
        index = next((one for one in table.indexes if one.name == action.index), None) if table else None
        if table is None or index is None or index.definition != action.definition:
            raise Refused(f"{action.index} was dropped or replaced since the diagnosis: diagnose again.")
        # Only the watching role sees the progress of other roles' builds.
        with self.admin.watcher.target.server.read(action.database) as reader:
            if action.index not in {invalid.name for invalid in reader.rows(INVALID_QUERY)}:
                raise Refused(f"{action.index} is now valid, or somebody is building an index on its table.")
        require_room(self.admin, index_bytes(table, table.parts, index.shape))

    def apply(self) -> None:
        with on_owners_path(self.admin, self.action.table_oid):
            self.admin.execute(self.action.statements()[0], lock_seconds=LONG_LOCK_SECONDS)

    def recover(self) -> bool:
        action = self.action
        table = table_named(self.admin.reader, action.table)
        for index in table.indexes if table else ():
            is_twin = index_body(index.definition) == index_body(action.definition)
            is_new = index.name not in (action.index, *action.invalid_beside)
            if is_twin and is_new and not index.is_valid and LEFT_BY_REINDEX.search(index.bare_name):
                drop_concurrently(self.admin, index.name)
        return bool(validity_of(self.admin.reader, action.index))

    @staticmethod
    def applied_by_others(action: RebuildIndex, reader: Reader, since: datetime) -> str | None:
        return f"{action.index} was rebuilt" if validity_of(reader, action.index) else None
