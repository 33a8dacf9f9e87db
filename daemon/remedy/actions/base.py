"""What every action can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Generic, TypeVar

from daemon.remedy.admin import AdminSession
from daemon.remedy.application_code import require_no_event_trigger, require_safe_owner
from monitor.db.reader import Reader

Data = TypeVar("Data")


@dataclass
class Runner(ABC, Generic[Data]):
    action: Data
    admin: AdminSession
    fires_event_triggers: ClassVar[bool] = True

    @abstractmethod
    def recheck(self) -> None:
        """Raises Refused unless the facts that the fix rests on still hold."""

    @abstractmethod
    def apply(self) -> None:
        """May raise Refused only if it has changed nothing."""

    def undo(self) -> None:
        """Reverts whatever part of the fix is in place."""

    def finish_undo(self) -> None:
        """Completes an undo that was interrupted at any point."""
        self.undo()

    def recover(self) -> bool:
        """After a failure or a crash: True if the fix is complete. Otherwise cleans up, and returns False."""
        return False

    @staticmethod
    def applied_by_others(action: Data, reader: Reader, since: datetime) -> str | None:
        """Describes the evidence, if the watching role can see that somebody else has applied this fix since then."""
        return None

    def require_table(self, name: str, oid: int, *, or_database_owner: bool = False) -> None:
        self.admin.require_primary()
        self.admin.require_table(name, oid, or_database_owner=or_database_owner)
        self.admin.require_unprotected(oid)
        require_safe_owner(self.admin, oid)
        if self.fires_event_triggers:
            require_no_event_trigger(self.admin)
