"""What the repairs of data share: one bounded transaction, which is applied completely or not at all."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TypeVar

from daemon.remedy.actions.base import Runner
from daemon.remedy.admin import BRIEF_LOCK_SECONDS
from daemon.remedy.application_code import on_owners_path, require_no_event_trigger, require_safe_owner
from diagnosis.fixes.actions.repairs import DataRepair
from monitor.errors import QueryFailed, Refused

STATEMENT_SECONDS = 300

Repair = TypeVar("Repair", bound=DataRepair)


class TransactionRunner(Runner[Repair]):
    def recheck(self) -> None:
        for name, oid in self.action.oids.items():
            self.require_table(name, oid)

    def apply(self) -> None:
        with self.admin.reader.attempt():
            self._prepare()
            self.change()
            self._refresh()

    def undo(self) -> None:
        self._require_relations()
        try:
            with self.admin.reader.attempt():
                if self.recover():
                    self._prepare()
                    self.reverse()
                    self._refresh(is_cleanup=True)
        except QueryFailed as failure:
            raise Refused(f"The undo was rolled back ({failure}): try it again, or do it by hand.") from None

    def finish_undo(self) -> None:
        if self.recover():
            self.undo()

    def change(self) -> None:
        """May raise Refused, which rolls it back."""
        self.run(self.action.changes())

    def reverse(self) -> None:
        self.run(self.action.reversal(), is_cleanup=True)

    @abstractmethod
    def recover(self) -> bool: ...

    def run(self, statements: Iterable[str], *, is_cleanup: bool = False) -> None:
        for statement in statements:
            self.admin.execute(
                statement, lock_seconds=BRIEF_LOCK_SECONDS, is_cleanup=is_cleanup, seconds=STATEMENT_SECONDS
            )

    def _prepare(self) -> None:
        reader = self.admin.reader
        # A policy would run its functions, and hide rows. This makes it an error.
        reader.set("row_security", "off")
        if reader.run("SELECT current_setting('synchronous_commit')")[0][0] == "off":
            reader.set("synchronous_commit", "local")

    def _refresh(self, *, is_cleanup: bool = False) -> None:
        self.admin.reader.set("row_security", "on")  # The owner's policies are a part of what a refresh gives.
        for statement in self.action.refreshes:
            name = max((name for name in self.action.oids if statement.endswith(f" {name}")), key=len)
            with on_owners_path(self.admin, self.action.oids[name]):
                self.run([statement], is_cleanup=is_cleanup)

    def _require_relations(self) -> None:
        self.admin.require_primary()
        for name, oid in self.action.oids.items():
            self.admin.require_table(name, oid)
            require_safe_owner(self.admin, oid)
        require_no_event_trigger(self.admin)
