"""Corrects rows, or moves copies aside. The originals go to a table of their own in the same transaction."""

from daemon.remedy.actions.transaction import TransactionRunner
from daemon.remedy.application_code import require_no_code_on_write
from diagnosis.fixes.actions.repairs import RepairRows, SetAsideCopies
from monitor.errors import Refused
from profiler.data.corrections.side_effects import publication_of_new_tables
from profiler.data.lineage.datasets import read_dataset


class RowsRunner(TransactionRunner[RepairRows | SetAsideCopies]):
    def recheck(self) -> None:
        super().recheck()
        action = self.action
        if self.recover():
            raise Refused(f"{action.saved} exists, so this repair has run before: diagnose again.")
        ((may_save, schema),) = self.admin.reader.run(
            """SELECT has_schema_privilege(relnamespace, 'CREATE'), relnamespace::regnamespace::text
               FROM pg_class WHERE oid = %s::oid""",
            (action.oids[action.table],),
        )
        if not may_save:
            raise Refused(f"The originals cannot be saved: GRANT CREATE ON SCHEMA {schema} TO {self.admin.facts.role};")
        if publication := publication_of_new_tables(self.admin.reader, action.oids[action.table]):
            raise Refused(f"Publication {publication} would send the saved originals to subscribers: diagnose again.")
        self._require_no_side_effects("since the diagnosis: diagnose again")

    def _require_no_side_effects(self, remark: str) -> None:
        action = self.action
        if (table := read_dataset(self.admin.reader, action.table)) is None or table.has_side_effects:
            raise Refused(f"{action.table} has gained a trigger, a rule or a child table {remark}.")
        if isinstance(action, RepairRows) and {table.columns[name].quoted for name in table.referenced} & set(
            action.values
        ):
            raise Refused(f"{action.table} has gained a foreign key that refers to it {remark}.")
        require_no_code_on_write(self.admin, table.oid, action.reading())

    def _lock(self) -> None:
        """As any write would. From then on, nobody can add a constraint, an index or a trigger."""
        self.run([f"LOCK TABLE {self.action.table} IN ROW EXCLUSIVE MODE"], is_cleanup=True)

    def change(self) -> None:
        self._lock()
        self._require_no_side_effects("since the diagnosis: diagnose again")
        save, make_private, change, *rest = self.action.changes()
        for statement in (save, make_private, change):
            self.run([statement])
            if self.admin.rows_changed not in ((self.action.rows,) if statement is change else (-1, self.action.rows)):
                counts = f"{self.admin.rows_changed:,} rows, and not the {self.action.rows:,} that were diagnosed"
                raise Refused(f"It would have changed {counts}, so it was rolled back: diagnose again.")
        self.run(rest)
        self._require_private()

    def _require_private(self) -> None:
        """An administrator's event trigger may have granted or published the new table."""
        if self.admin.reader.run(
            """SELECT FROM pg_class AS c WHERE oid = %s::regclass AND (
                   relpersistence <> 'p' OR EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner)
                   OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid))""",
            (self.action.saved,),
        ) or publication_of_new_tables(self.admin.reader, self.action.oids[self.action.table]):
            raise Refused("The saved originals would not have stayed private, so it was rolled back: do it by hand.")

    def recover(self) -> bool:
        return bool(self.admin.reader.run("SELECT to_regclass(%s) IS NOT NULL", (self.action.saved,))[0][0])

    def undo(self) -> None:
        if not self.recover():
            raise Refused(f"The originals were in {self.action.saved}, which has been dropped: this cannot be undone.")
        super().undo()

    def reverse(self) -> None:
        self._lock()
        self._require_no_side_effects("since the repair, which an undo would fire: do it by hand")
        for statement in self.action.reversal():
            self.run([statement], is_cleanup=True)
            if self.admin.rows_changed > self.action.rows:
                raise Refused("The undo would have changed more rows than the repair did, so it was rolled back.")
