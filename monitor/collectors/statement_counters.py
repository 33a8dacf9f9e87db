"""The counters of pg_stat_statements that have moved since the last read."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

import numpy as np
from psycopg import sql

from monitor.collectors.deltas import Stopwatch
from monitor.db.reader import Query, Reader
from monitor.workload.statement_totals import Counts, StatementTotals
from monitor.workload.statements import CallCost, StatementCounters

MIN_PAST_CALLS = 10

_RECORD = np.dtype(">i8, >i8, >f8, >i8, >i8, >i8, >i8, >f8, >i8, >f8, >f8, >f8")
"""The query id, and then the counters in the order of StatementCounters."""
_CALLS, _SECONDS, _BEFORE_PAST = 0, 1, 8
_COUNTERS = [name for name in StatementCounters._fields[3:] if name != "past"]
_COUNTS = list(map(_COUNTERS.index, Counts._fields))
_JIT_TIMES = ("jit_generation_time", "jit_inlining_time", "jit_optimization_time", "jit_emission_time")
_IO_TIMES = ("blk_read_time", "blk_write_time")
"""The ends of the columns' names."""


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
    light: dict[str, StatementTotals]
    """All the others, by role."""


class CounterReader:
    """It asks for the columns that this version of the extension has, which may be older than the server."""

    def __init__(self, reader: Reader, schema: str) -> None:
        call = f"SELECT * FROM {sql.Identifier(schema).as_string()}.pg_stat_statements(false)"
        columns = [name for name, _ in reader.columns_of(call)]
        sums = {
            fragment: " + ".join(
                ["0::float8", *(name for name in columns if name.isidentifier() and name.endswith(ends))]
            )
            for fragment, ends in (("jit_time", _JIT_TIMES), ("io_time", _IO_TIMES))
        }
        self._query = Query("statement_counters", _Owner, is_shared=True, fragments=tuple(sums.items()))
        self._schema = schema

    def read(self, reader: Reader) -> dict[tuple[str, str], bytes]:
        """By database and role."""
        return {(owner.database, owner.role): owner.records for owner in reader.rows(self._query, schema=self._schema)}


class StatementDeltas:
    def __init__(self, watches: Callable[[str], bool], kept: int) -> None:
        self._watches, self._kept = watches, kept
        self._records: dict[tuple[str, str], bytes] = {}
        self._stopwatch = Stopwatch()

    def advance(
        self, now: float, records: dict[tuple[str, str], bytes], epoch: Hashable, followed: Collection[str] = ()
    ) -> Movement | None:
        """By the rules of `Deltas.advance`, but with no object for each of thousands of rows.

        The statements with the `followed` ids are kept however light they are.
        """
        previous, self._records = self._records, records
        if (seconds := self._stopwatch.lap(now, epoch)) is None:
            return None
        calls, heaviest = 0.0, list[StatementCounters]()
        every = dict[tuple[str, str], StatementTotals]()
        for owner, new in records.items():
            if (old := previous.get(owner, b"")) == new or not self._watches(owner[0]):
                continue
            ids, totals = _unpacked(new)
            earlier = _counters_of(ids, _unpacked(old))
            deltas = totals - earlier
            moved = np.flatnonzero(deltas.any(axis=1) & (deltas >= 0).all(axis=1))
            calls += float(deltas[moved, _CALLS].sum())
            every[owner] = StatementTotals.of_database(owner[0], ids[moved], deltas[moved][:, _COUNTS])
            is_light = ~np.isin(ids[moved], [int(key) for key in followed])
            top = moved[np.lexsort((-deltas[moved, _SECONDS], is_light))[: self._kept]]
            rounded = deltas[top].round(6)  # Subtraction leaves digits that only take room.
            for query_id, delta, past in zip(ids[top].tolist(), rounded.tolist(), earlier[top].tolist(), strict=True):
                counters = (*delta[:_BEFORE_PAST], _usual_cost(*past[:4]), *delta[_BEFORE_PAST:])
                heaviest.append(StatementCounters._make((str(query_id), *owner, *counters)))
        heaviest.sort(key=lambda row: (row.key not in followed, -row.seconds))
        return Movement(seconds, calls, heaviest[: self._kept], _all_but(heaviest[: self._kept], every))


def _all_but(
    heaviest: list[StatementCounters], every: dict[tuple[str, str], StatementTotals]
) -> dict[str, StatementTotals]:
    if len(heaviest) == sum(len(totals.rows) for totals in every.values()):
        return {}
    heavy_ids, light = defaultdict(list), defaultdict(list)
    for row in heaviest:
        heavy_ids[row.database, row.role].append(int(row.key))
    for (database, role), totals in every.items():
        light[role].append(totals.without(heavy_ids[database, role]))
    return {role: StatementTotals.merged(parts) for role, parts in light.items()}


def cumulative_totals(
    records: dict[tuple[str, str], bytes], watches: Callable[[str], bool]
) -> dict[str, StatementTotals]:
    """All that the server has counted since the last reset, by role."""
    unpacked = {owner: _unpacked(own) for owner, own in records.items() if watches(owner[0])}
    return _all_but(
        [], {o: StatementTotals.of_database(o[0], ids, own[:, _COUNTS]) for o, (ids, own) in unpacked.items()}
    )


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
