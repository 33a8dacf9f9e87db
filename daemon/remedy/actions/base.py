"""What every action can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from daemon.remedy.admin import Admin

Data = TypeVar("Data")


@dataclass
class Runner(ABC, Generic[Data]):
    action: Data
    admin: Admin

    @abstractmethod
    def recheck(self) -> None:
        """Raises Refused unless the facts that the fix rests on still hold."""

    @abstractmethod
    def apply(self) -> None:
        """May raise Refused only if it has changed nothing."""

    def undo(self) -> None:
        """Takes back whatever part of it is in place."""

    def recover(self) -> bool:
        """After a failure or a crash: True if it is wholly in place, else False once its remains are gone."""
        return False
