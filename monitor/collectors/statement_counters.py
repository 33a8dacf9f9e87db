"""The counters of pg_stat_statements that have moved since the last read."""

import struct
from collections.abc import Hashable, Iterator
from operator import sub
from typing import NamedTuple

from monitor.collectors.deltas import Stopwatch
from monitor.connection import Query, Reader
from monitor.workload import CallCost, StatementCounters

MIN_PAST_CALLS = 10

_RECORD = struct.Struct(">qqdqqqqdq")
"""The query id, and then the counters in the order of StatementCounters."""
_ID_BYTES = 8


class _Owner(NamedTuple):
    database: str
    role: str
    records: bytes


class Moved(NamedTuple):
    delta: StatementCounters
    earlier: tuple[float, ...]

    def with_past(self) -> StatementCounters:
        calls, seconds, rows, blocks, *_ = self.earlier
        if calls < MIN_PAST_CALLS:
            return self.delta
        return self.delta._replace(past=CallCost(*(float(f"{part / calls:.3g}") for part in (seconds, blocks, rows))))


_QUERY = Query("statement_counters", _Owner, is_shared=True)


def read_counters(reader: Reader, schema: str) -> dict[tuple[str, str], bytes]:
    """By database and role."""
    return {(owner.database, owner.role): owner.records for owner in reader.rows(_QUERY, schema=schema)}


class StatementDeltas:
    def __init__(self) -> None:
        self._records: dict[tuple[str, str], bytes] = {}
        self._stopwatch = Stopwatch()

    def advance(
        self, now: float, records: dict[tuple[str, str], bytes], epoch: Hashable
    ) -> tuple[float, list[Moved]] | None:
        """As `Deltas.advance`."""
        previous, self._records = self._records, records
        if (seconds := self._stopwatch.lap(now, epoch)) is None:
            return None
        return seconds, [one for owner, new in records.items() for one in _moved(owner, previous.get(owner, b""), new)]


def _moved(owner: tuple[str, str], old: bytes, new: bytes) -> Iterator[Moved]:
    before, after = _split(old), _split(new)
    earlier_by_id = {record[:_ID_BYTES]: record for record in before - after}
    for record in sorted(after - before):
        query_id, *totals = _RECORD.unpack(record)
        earlier = _RECORD.unpack(earlier_by_id.get(record[:_ID_BYTES], bytes(_RECORD.size)))[1:]
        deltas = list(map(sub, totals, earlier))
        if any(deltas) and min(deltas) >= 0:
            yield Moved(StatementCounters(str(query_id), *owner, *deltas), earlier)


def _split(records: bytes) -> set[bytes]:
    return {record for (record,) in struct.iter_unpack(f"{_RECORD.size}s", records)}
