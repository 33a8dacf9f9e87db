"""Replaces view definitions. It never overwrites somebody else's later change."""

from collections import Counter

from daemon.remedy.actions.transaction import TransactionRunner
from daemon.remedy.application_code import require_no_code_in_literals
from diagnosis.fixes.actions.repairs import ReplaceViews, ViewChange
from monitor.errors import Refused
from profiler.data.lineage.datasets import Dataset, read_dataset


class ReplaceViewsRunner(TransactionRunner[ReplaceViews]):
    def recheck(self) -> None:
        super().recheck()
        for view in self.action.views:
            found = self._read(view)
            is_same = view.old_bindings in (None, found.bindings)
            if (found.definition, found.options) != (view.old, view.options) or not is_same:
                raise Refused(f"{view.name} has been changed since the diagnosis: diagnose again.")

    def recover(self) -> bool:
        return any(self._read(view).definition != view.old for view in self.action.views)

    def change(self) -> None:
        # The text does not say which operator USING or NULLIF means. Only putting it in shows what the server takes.
        found = [self._state(view) for view in self.action.views]
        self._replace(self.action.reversal())
        for view, state in zip(self.action.views, found, strict=True):
            if self._state(view)[1:] != state[1:]:
                raise Refused(f"An undo could not give {view.name} its present operators back: change it by hand.")
        self._replace(self.action.changes())
        for view in self.action.views:
            used = self._read(view).bindings or ()
            strange = set(used) - {*view.new_bindings, *(view.old_bindings or ())} if view.new_bindings else set()
            if differing := strange | set(Counter(view.new_bindings) - Counter(used)):
                raise Refused(
                    f"The restored {view.name} would not use {min(differing)} as it did, so it was rolled back: "
                    "restore it from its own source."
                )

    def reverse(self) -> None:
        # The server spells a definition in its own way, so the only way to recognise ours is to put it in again.
        found = [self._state(view) for view in self.action.views]
        self._replace(self.action.changes(), is_cleanup=True)
        for view, state in zip(self.action.views, found, strict=True):
            if self._state(view) != state:
                raise Refused(
                    f"{view.name} has been changed since the fix, and an undo would lose that: do it by hand."
                )
        self._replace(self.action.reversal(), is_cleanup=True)
        for view in self.action.views:
            if view.old_bindings not in (None, self._read(view).bindings):
                raise Refused(f"An undo would give {view.name} other operators than it had: do it by hand.")

    def _replace(self, statements: list[str], *, is_cleanup: bool = False) -> None:
        require_no_code_in_literals(self.admin, statements)
        self.run(statements, is_cleanup=is_cleanup)
        self.admin.reader.set("search_path", "pg_catalog")

    def _read(self, view: ViewChange) -> Dataset:
        if (found := read_dataset(self.admin.reader, view.name)) is None:
            raise Refused(f"{view.name} no longer exists.")
        return found

    def _state(self, view: ViewChange) -> tuple[object, ...]:
        found = self._read(view)
        return found.definition, found.options, found.bindings
