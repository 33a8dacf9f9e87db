"""Builds dropped indexes again without blocking reads or writes, and gives them their constraints back."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from daemon.remedy.actions.base import Runner
from daemon.remedy.actions.index_work import drop_concurrently, require_room, size_on, table_named
from daemon.remedy.admin import LONG_LOCK_SECONDS
from daemon.remedy.application_code import on_owners_path, require_safe_expressions
from diagnosis.fixes.actions.indexes import RestoredIndex, RestoreIndexes
from monitor.db.reader import Reader
from monitor.errors import QueryFailed, Refused
from monitor.sql.index_definitions import built_concurrently, shape_of
from profiler.changes.dropped_indexes import enforces
from profiler.plans.index_matching import covers

_NAME_TAKEN, _DUPLICATE_KEY = "42P07", "23505"


@dataclass(frozen=True)
class _State:
    is_valid: bool
    has_constraint: bool
    is_attached: bool


def _stand_in(reader: Reader, wanted: RestoredIndex) -> str | None:
    """The name of a valid index that does all that it would."""
    table = table_named(reader, wanted.table)
    others = table.indexes_on(table.relation) if table else []
    if wanted.is_unique and not any(enforces(other, wanted.shape) for other in others):
        return None
    return next((other.root_name for other in others if other.is_valid and covers(other.shape, wanted.shape)), None)


class RestoreIndexesRunner(Runner[RestoreIndexes]):
    def recheck(self) -> None:
        action, reader = self.action, self.admin.reader
        for index in action.indexes:
            self.require_table(index.table, index.table_oid)
            table = table_named(reader, index.table)
            if not table or not set(index.columns) <= {column.bare_name for column in table.columns.values()}:
                raise Refused(f"The columns of {index.table} have changed since the diagnosis: diagnose again.")
            if reader.run("SELECT FROM pg_class WHERE oid = to_regclass(%s)", (index.name,)):
                raise Refused(f"{index.name} has been created since the diagnosis: diagnose again.")
            if not index.parent and (other := _stand_in(reader, index)):
                raise Refused(f"{index.table} now has such an index, {other}, so none was added.")
            if index.shape.has_expressions or index.shape.predicate:
                require_safe_expressions(self.admin, index.table_oid, index.shape.reading(index.table), "pg_catalog")
            if index.is_partitioned:
                self._require_same_partitions(index)
            if index.constraint and index.constraint.startswith("PRIMARY KEY"):
                self._require_no_nulls(index)
        require_room(self.admin, self.size())

    def size(self) -> float:
        return sum(size_on(self.admin.reader, index.table, index.shape) for index in self.action.leaves)

    def _require_same_partitions(self, index: RestoredIndex) -> None:
        """With a partition that is new, the index would stay invalid."""
        found = self.admin.reader.run(
            """SELECT inhrelid::bigint FROM pg_inherits JOIN pg_class AS c ON c.oid = inhrelid
               WHERE inhparent = %s::oid AND c.relkind <> 'f'""",
            (index.table_oid,),
        )
        if {oid for (oid,) in found} != {one.table_oid for one in self.action.indexes if one.parent == index.name}:
            raise Refused(f"The partitions of {index.table} have changed since the diagnosis: diagnose again.")

    def _require_no_nulls(self, index: RestoredIndex) -> None:
        """Or adding the key would scan the table under its lock."""
        nullable = "SELECT FROM pg_attribute WHERE attrelid = %s::oid AND attname = ANY (%s::name[]) AND NOT attnotnull"
        if self.admin.reader.run(nullable, (index.table_oid, list(index.columns))):
            raise Refused(f"The key of {index.table} may now be NULL: diagnose again.")

    def apply(self) -> None:
        leaves = self.action.leaves
        for place, index in enumerate(leaves):
            try:
                # A recorded definition gives each name that is not built in its schema, so it needs no search_path.
                self.admin.execute(built_concurrently(index.definition), lock_seconds=LONG_LOCK_SECONDS)
            except QueryFailed as failure:
                if failure.sqlstate == _NAME_TAKEN:  # Somebody is restoring it by hand, and theirs must stay.
                    self._drop(leaves[:place])
                    raise Refused(f"{index.name} has been created meanwhile: diagnose again.") from None
                if failure.sqlstate == _DUPLICATE_KEY:
                    reason = f"{index.table} now has duplicates, which {index.name} does not allow"
                    raise QueryFailed(reason, failure.sqlstate) from None
                raise
        for statement in self.action.completion():
            self.admin.execute_briefly_locking(statement)
        self._analyze()

    def _analyze(self, *, is_cleanup: bool = False) -> None:
        for statement in self.action.analyses():
            with on_owners_path(self.admin, self.action.indexes[0].table_oid):
                self.admin.execute(statement, lock_seconds=LONG_LOCK_SECONDS, is_cleanup=is_cleanup)

    def undo(self) -> None:
        self.admin.require_primary()
        self._drop(self.action.indexes)

    def _drop(self, indexes: Iterable[RestoredIndex]) -> None:
        for index in indexes:
            # One that was attached has gone with its parent.
            if (state := self._state(index)) is None:
                continue
            if state.has_constraint or index.is_partitioned:
                self.admin.execute_briefly_locking(index.drop(has_constraint=state.has_constraint), is_cleanup=True)
            else:
                drop_concurrently(self.admin, index.name)

    def recover(self) -> bool:
        indexes = self.action.indexes
        if any(self._state(one) != _State(True, bool(one.constraint), bool(one.parent)) for one in indexes):
            self.undo()
            return False
        self._analyze(is_cleanup=True)
        return True

    @staticmethod
    def applied_by_others(action: RestoreIndexes, reader: Reader, since: datetime) -> str | None:
        found = [_stand_in(reader, index) for index in action.leaves]
        return f"{found[0]} was built" if found and all(found) else None

    def _state(self, index: RestoredIndex) -> _State | None:
        """None when our table has no index of that name and definition."""
        found = self.admin.reader.run(
            """SELECT pg_get_indexdef(i.indexrelid), i.indisvalid,
                      EXISTS (SELECT FROM pg_constraint
                              WHERE conrelid = i.indrelid AND conindid = i.indexrelid AND contype IN ('p', 'u')),
                      EXISTS (SELECT FROM pg_inherits WHERE inhrelid = i.indexrelid)
               FROM pg_index AS i WHERE i.indexrelid = to_regclass(%s) AND i.indrelid = %s::oid""",
            (index.name, index.table_oid),
        )
        is_ours = found and covers(shape := shape_of(found[0][0]), index.shape) and covers(index.shape, shape)
        return _State(*found[0][1:]) if is_ours else None
