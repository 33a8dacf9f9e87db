"""Gives columns their old names back."""

from daemon.remedy.actions.transaction import TransactionRunner
from diagnosis.fixes.actions.repairs import RenameColumns
from monitor.errors import Refused


class RenameColumnsRunner(TransactionRunner[RenameColumns]):
    def recheck(self) -> None:
        super().recheck()
        if not self.action.numbers.items() <= self._numbers().items():
            raise Refused(f"The columns of {self.action.relation} have changed since the diagnosis: diagnose again.")

    def recover(self) -> bool:
        numbers = self._numbers()
        return all(numbers.get(self.action.names[name]) == number for name, number in self.action.numbers.items())

    def _numbers(self) -> dict[str, int]:
        listing = "SELECT quote_ident(attname), attnum FROM pg_attribute WHERE attrelid = %s::oid AND NOT attisdropped"
        return dict(self.admin.reader.run(listing, (self.action.oids[self.action.relation],)))
