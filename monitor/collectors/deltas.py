"""Turns counters that only grow into what happened between two reads."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from monitor.collectors.clock import ClockStepDetector

Row = TypeVar("Row", bound=NamedTuple)


class Stopwatch:
    def __init__(self) -> None:
        self._read_at: float | None = None
        self._epoch: Hashable = None
        self._clock = ClockStepDetector()

    def lap(self, now: float, epoch: Hashable) -> float | None:
        """None on the first read, when the clock was set, and when `epoch` changes, as on a restart or a reset."""
        read_at, same_epoch = self._read_at, epoch == self._epoch
        self._read_at, self._epoch = now, epoch
        return None if self._clock.step() or read_at is None or not same_epoch or now <= read_at else now - read_at


class Deltas(Generic[Row]):
    def __init__(self, counters: tuple[str, ...], key: Callable[[Row], Hashable] = lambda row: None) -> None:
        self._counters = counters
        self._key = key
        self.totals: dict[Hashable, Row] = {}
        """As last read."""
        self.was_reset = False
        """Some row's counters fell in the last step, so a sum over the rows would be too low."""
        self._stopwatch = Stopwatch()

    def advance(self, now: float, rows: Iterable[Row], epoch: Hashable) -> tuple[float, list[Row]] | None:
        """The seconds since the last read, if known, and the rows that moved, with deltas in place of their counters.

        A row whose counters fell was reset or evicted, and is left out. A new row counts from zero.
        """
        previous, self.totals = self.totals, {self._key(row): row for row in rows}
        if (seconds := self._stopwatch.lap(now, epoch)) is None:
            return None
        moved, places, self.was_reset = [], list[int](), False
        for key, row in self.totals.items():
            old = previous.get(key)
            if old is row or old == row:
                continue
            places = places or [row._fields.index(name) for name in self._counters]
            deltas = [row[place] - old[place] if old else row[place] for place in places]
            self.was_reset |= min(deltas) < 0
            if any(deltas) and min(deltas) >= 0:
                values = list(row)
                for place, delta in zip(places, deltas, strict=True):
                    values[place] = delta
                moved.append(row._make(values))
        return seconds, moved
