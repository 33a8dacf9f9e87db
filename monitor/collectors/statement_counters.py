"""The counters of pg_stat_statements that have moved since the last read."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from monitor.collectors.deltas import Stopwatch
from monitor.db.connection import Query, Reader
from monitor.workload.statements import CallCost, StatementCounters

MIN_PAST_CALLS = 10

_RECORD = np.dtype(">i8, >i8, >f8, >i8, >i8, >i8, >i8, >f8, >i8")
"""The query id, and then the counters in the order of StatementCounters."""
_CALLS, _SECONDS = 0, 1


class _Owner(NamedTuple):
    database: str
    role: str
    records: bytes


class _Totals(NamedTuple):
    ids: np.ndarray
    counters: np.ndarray


class Movement(NamedTuple):
    seconds: float
    calls: float
    """Of all that moved."""
    heaviest: list[StatementCounters]


_QUERY = Query("statement_counters", _Owner, is_shared=True)


def read_counters(reader: Reader, schema: str) -> dict[tuple[str, str], bytes]:
    """By database and role."""
    return {(owner.database, owner.role): owner.records for owner in reader.rows(_QUERY, schema=schema)}


class StatementDeltas:
    def __init__(self, watches: Callable[[str], bool], kept: int) -> None:
        self._watches, self._kept = watches, kept
        self._records: dict[tuple[str, str], bytes] = {}
        self._stopwatch = Stopwatch()

    def advance(self, now: float, records: dict[tuple[str, str], bytes], epoch: Hashable) -> Movement | None:
        """By the rules of `Deltas.advance`, but with no object for each of thousands of rows."""
        previous, self._records = self._records, records
        if (seconds := self._stopwatch.lap(now, epoch)) is None:
            return None
        calls, heaviest = 0.0, list[StatementCounters]()
        for owner, new in records.items():
            if (old := previous.get(owner, b"")) == new or not self._watches(owner[0]):
                continue
            ids, totals = _unpacked(new)
            earlier = _counters_of(ids, _unpacked(old))
            deltas = totals - earlier
            moved = np.flatnonzero(deltas.any(axis=1) & (deltas >= 0).all(axis=1))
            calls += float(deltas[moved, _CALLS].sum())
            top = moved[np.argsort(-deltas[moved, _SECONDS], kind="stable")[: self._kept]]
            for query_id, delta, past in zip(
                ids[top].tolist(), deltas[top].tolist(), earlier[top].tolist(), strict=True
            ):
                heaviest.append(StatementCounters._make((str(query_id), *owner, *delta, _usual_cost(*past[:4]))))
        return Movement(seconds, calls, sorted(heaviest, key=lambda row: -row.seconds)[: self._kept])


def _unpacked(records: bytes) -> _Totals:
    rows = np.frombuffer(records, _RECORD)
    ids, *counters = (rows[name] for name in _RECORD.names or ())
    return _Totals(ids.astype(np.int64), np.column_stack(counters))


def _counters_of(ids: np.ndarray, old: _Totals) -> np.ndarray:
    """Zero for a statement that is new."""
    if np.array_equal(ids, old.ids):
        return old.counters
    _, here, there = np.intersect1d(ids, old.ids, assume_unique=True, return_indices=True)
    counters = np.zeros((len(ids), old.counters.shape[1]))
    counters[here] = old.counters[there]
    return counters


def _usual_cost(calls: float, seconds: float, rows: float, blocks: float) -> CallCost | None:
    if calls < MIN_PAST_CALLS:
        return None
    return CallCost(*(float(f"{part / calls:.3g}") for part in (seconds, blocks, rows)))
