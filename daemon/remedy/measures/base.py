"""What every measure can tell."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from monitor.watcher import Watcher
from profiler.window import Window

Data = TypeVar("Data")

PAUSE_SECONDS = 0.25


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["verified", "unchanged", "unmeasurable"]
    reason: str
    after: str | None = None


class Meter(ABC, Generic[Data]):
    def __init__(self, measure: Data, watcher: Watcher, stop: threading.Event) -> None:
        self.measure, self.watcher, self._stop = measure, watcher, stop

    @abstractmethod
    def before(self) -> str:
        """Measures the symptom, and returns the figure."""

    @abstractmethod
    def after(self, within: float) -> Verdict:
        """Call it as soon as the fix's last statement has ended."""

    @abstractmethod
    def shows_in(self, window: Window) -> bool:
        """Whether the symptom was there."""

    def ticks(self, within: float) -> Iterator[float]:
        """The seconds that have passed, until time is up or pgmedic stops."""
        began = time.monotonic()
        while not self._stop.wait(PAUSE_SECONDS):
            yield (passed := time.monotonic() - began)
            if passed >= within:
                return
