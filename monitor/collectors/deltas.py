"""Turns counters that only grow into what happened between two reads."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Row = TypeVar("Row", bound="DataclassInstance")


class Deltas(Generic[Row]):
    def __init__(self, counters: tuple[str, ...], key: Callable[[Row], Hashable] = lambda row: None) -> None:
        self._counters = counters
        self._key = key
        self._previous: dict[Hashable, Row] = {}
        self._read_at: float | None = None
        self._epoch: Hashable = None

    def advance(self, now: float, rows: Iterable[Row], epoch: Hashable) -> tuple[float, list[Row]] | None:
        """The seconds since the last read, and the rows that moved, with deltas in place of their counters.

        None on the first read and when `epoch` changes, as on a restart or a reset. A row whose counters fell was
        reset or evicted, and is left out. A new row counts from zero.
        """
        previous, read_at, same_epoch = self._previous, self._read_at, epoch == self._epoch
        self._previous, self._read_at, self._epoch = {self._key(row): row for row in rows}, now, epoch
        if read_at is None or not same_epoch or now <= read_at:
            return None
        moved = []
        for key, row in self._previous.items():
            old = previous.get(key)
            if old == row:
                continue
            deltas = {name: getattr(row, name) - getattr(old, name, 0) for name in self._counters}
            if any(deltas.values()) and min(deltas.values()) >= 0:
                moved.append(replace(row, **deltas))
        return now - read_at, moved
