"""The base class of the meters, which measure a symptom before and after a fix."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from daemon.remedy.measures.old_sessions import OldSessions
from monitor.watcher import Watcher
from profiler.window import Window

Data = TypeVar("Data")

PAUSE_SECONDS = 0.25


@dataclass(frozen=True)
class Verdict:
    """What a meter saw of its own symptom. Whether the fix is verified is for `FixRun` to say."""

    outcome: Literal["verified", "unchanged", "unmeasurable"]
    reason: str
    after: str | None = None
    must_reconnect: tuple[str, ...] = ()
    loss: str | None = None
    """Describes the rows or values that the fix lost, if any."""
    only_prevents: bool = False
    """The fix is preventive, so there is nothing to measure yet."""


class Meter(ABC, Generic[Data]):
    watches_workload = True
    """Whether the other statements are compared too, which delays the fix by a few seconds."""

    def __init__(self, measure: Data, watcher: Watcher, stop: threading.Event) -> None:
        self.measure, self.watcher, self._stop = measure, watcher, stop

    def before(self) -> str:
        """Measures the symptom, and returns the figure."""
        return self.recall()

    @abstractmethod
    def recall(self) -> str:
        """In place of `before`, once the fix is in place: takes the figure from the diagnosis."""

    @abstractmethod
    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        """Call it as soon as the fix's last statement has ended."""

    def shows_in(self, window: Window) -> bool | None:
        """Whether the symptom was there. None if this meter cannot tell, which leaves it to the alert rules."""
        return None

    def ticks(self, within: float, pause: float = PAUSE_SECONDS) -> Iterator[float]:
        """The seconds that have passed, until time is up or pgmedic stops."""
        began = time.monotonic()
        while not self._stop.wait(pause):
            yield (passed := time.monotonic() - began)
            if passed >= within:
                return
