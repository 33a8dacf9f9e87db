"""Replaces old samples by fewer of the same type, so that a past window is still diagnosed as a recent one is."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, Generic, NamedTuple, TypeVar

from monitor.backups.status import BACKUPS
from monitor.cluster.streaming import STREAMING
from monitor.collectors.archive import ARCHIVER
from monitor.collectors.disks import MOUNTS
from monitor.collectors.functions import FUNCTIONS, FUNCTIONS_KEPT, FunctionSlice
from monitor.collectors.horizon import HORIZON
from monitor.collectors.io import IO, IoSlice
from monitor.collectors.limits import LIMITS
from monitor.collectors.log import LOG
from monitor.collectors.progress import PROGRESS
from monitor.collectors.quotas import QUOTAS
from monitor.collectors.relations import DUE_TABLES, RELATIONS, RELATIONS_KEPT, TABLE_COUNTERS, RelationSlice
from monitor.collectors.sessions import SessionCollector
from monitor.collectors.sizes import DATA_SIZES, SERVER_FILES
from monitor.collectors.statements import STATEMENTS_KEPT
from monitor.collectors.subscriptions import SUBSCRIPTIONS
from monitor.collectors.wal import WAL, WalSample
from monitor.history.store import METRICS, History, Sample, Stream, readings_of
from monitor.history.summaries import ceil_to, floor_to
from monitor.host.samples import HOST
from monitor.host.shortages import SHORTAGES, Shortage
from monitor.logs.parse import LogEntry
from monitor.logs.plans import LOGGED_PLANS, PLANS_PER_READ, LoggedPlan
from monitor.pooler.log import POOLER_ERRORS
from monitor.pooler.samples import POOLERS, PoolerSample
from monitor.signals import Metric, Reading
from monitor.workload.regressions import REGRESSIONS
from monitor.workload.sessions import SESSION_STEP, SESSIONS, SessionSample
from monitor.workload.statements import STATEMENTS, StatementCounters, StatementSlice

STEP = 300
LOG_ENTRIES_KEPT = 50
_WORSE_IF_LOWER = (Metric.SERVER_UP, Metric.LOG_PARSED)

Row = TypeVar("Row", bound=NamedTuple)


@dataclass(frozen=True)
class Rollup(Generic[Sample]):
    stream: Stream[Sample]
    merged: Callable[[list[Sample]], Iterable[Sample]]
    step: int = STEP

    def of(self, samples: Iterable[tuple[float, Sample]]) -> list[tuple[float, Sample]]:
        """Each is dated at the end of its step."""
        steps = groupby(samples, lambda one: ceil_to(one[0], self.step))
        return [(at, one) for at, group in steps for one in self.merged([sample for _, sample in group])]


def widened(history: History, since: float, until: float) -> tuple[float, float]:
    """Where the samples are rolled up, to whole steps."""
    done = history.progress().rolled_up_until
    return floor_to(since, STEP) if since < done else since, ceil_to(until, STEP) if until < done else until


def roll_up(history: History, since: float, until: float) -> None:
    """Both are multiples of STEP. A stream with no rule here stays whole."""
    for rollup in filter(None, map(_rollup_of, history.streams())):
        if fewer := rollup.of(history.each(rollup.stream, since, until)):
            history.replace(rollup.stream, since, until, fewer)


def _worst_sessions(samples: list[SessionSample]) -> list[SessionSample]:
    """The one with the longest lock queue, or else the last. The load is in the sums of activity."""

    def longest_queue(sample: SessionSample) -> int:
        return max((math.floor(queue.seconds) for queue in sample.queues), default=0)

    return [max(reversed(samples), key=longest_queue)]


def _worst_readings(samples: list[list[Reading]]) -> list[list[Reading]]:
    """So a rule that held at any time still holds."""
    by_badness = sorted(
        (reading for readings in samples for reading in readings),
        key=lambda reading: -reading.value if reading.metric in _WORSE_IF_LOWER else reading.value,
    )
    return [list({(reading.metric, reading.subject): reading for reading in by_badness}.values())]


def _summed(rows: Iterable[Row], key: Callable[[Row], Hashable], counters: Sequence[str], most: int) -> tuple[Row, ...]:
    """The busiest, by the sum of their counters. Any other field is a level, and has its last value."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    sums = [
        (own[-1], {name: sum(getattr(row, name) or 0 for row in own) for name in counters}) for own in groups.values()
    ]
    sums.sort(key=lambda one: -sum(one[1].values()))
    return tuple(last._replace(**totals) for last, totals in sums[:most])


def _statements(slices: list[StatementSlice]) -> list[StatementSlice]:
    groups: dict[tuple[str, ...], list[StatementCounters]] = defaultdict(list)
    for delta in (delta for one in slices for delta in one.deltas):
        groups[delta[:3]].append(delta)
    heaviest = sorted(groups.values(), key=lambda own: -sum(delta.seconds for delta in own))[:STATEMENTS_KEPT]
    return [StatementSlice(sum(one.seconds for one in slices), tuple(map(StatementCounters.summed, heaviest)))]


def _relations(slices: list[RelationSlice]) -> Iterator[RelationSlice]:
    for database in dict.fromkeys(one.database for one in slices):
        own = [one for one in slices if one.database == database]
        tables, indexes = (t for one in own for t in one.tables), (i for one in own for i in one.indexes)
        yield RelationSlice(
            database,
            sum(one.seconds for one in own),
            _summed(tables, lambda row: row.oid, TABLE_COUNTERS, RELATIONS_KEPT // 2),
            _summed(indexes, lambda row: row.oid, ("scans", "rows_read", "rows_fetched"), RELATIONS_KEPT // 2),
        )


def _functions(slices: list[FunctionSlice]) -> Iterator[FunctionSlice]:
    for database in dict.fromkeys(one.database for one in slices):
        own = [one for one in slices if one.database == database]
        rows = (function for one in own for function in one.functions)
        busiest = _summed(rows, lambda row: row.oid, ("calls", "seconds", "own_seconds"), FUNCTIONS_KEPT)
        yield FunctionSlice(database, sum(one.seconds for one in own), busiest)


def _io(slices: list[IoSlice]) -> list[IoSlice]:
    io, caches = [row for one in slices for row in one.io], [row for one in slices for row in one.caches]
    return [
        IoSlice(
            sum(one.seconds for one in slices),
            _summed(io, lambda row: row[:3], ("reads", "writes", "fsyncs", "seconds"), len(io)),
            _summed(caches, lambda row: row.name, ("hits", "misses"), len(caches)),
        )
    ]


def _log(batches: list[list[LogEntry]]) -> list[list[LogEntry]]:
    """An even sample, the first entry of each kind, and every crash."""
    entries = [entry for batch in batches for entry in batch]
    firsts = {(entry.severity, entry.sqlstate, entry.message[:20]): id(entry) for entry in reversed(entries)}
    kept = {*list(firsts.values())[:LOG_ENTRIES_KEPT], *map(id, entries[:: len(entries) // LOG_ENTRIES_KEPT + 1])}
    return [[entry for entry in entries if entry.is_crash or id(entry) in kept]]


def _logged_plans(batches: list[list[LoggedPlan]]) -> list[list[LoggedPlan]]:
    """The slowest call of each of the slowest statements."""
    by_time = sorted((plan for batch in batches for plan in batch), key=lambda plan: plan.seconds)
    slowest = {(plan.database, plan.query_id or plan.text): plan for plan in by_time}.values()
    return [sorted(sorted(slowest, key=lambda plan: plan.seconds)[-PLANS_PER_READ:], key=lambda plan: plan.at)]


def _worst_lag(samples: list[WalSample]) -> list[WalSample]:
    return [max(reversed(samples), key=lambda sample: sum(one.behind_bytes for one in sample.followers))]


def _worst_pools(samples: list[list[PoolerSample]]) -> list[list[PoolerSample]]:
    """The one with an outage or the longest wait, and the one after it, which shows whether that lasted."""

    def badness(place: int) -> float:
        waits = (pool.wait for one in samples[place] for pool in one.pools)
        return math.inf if any(one.outage for one in samples[place]) else max(waits, default=0)

    worst = max(reversed(range(len(samples))), key=badness)
    return samples[worst : worst + 2]


def _worst_shortages(samples: list[list[Shortage]]) -> list[list[Shortage]]:
    by_badness = sorted((one for sample in samples for one in sample), key=lambda one: one.reading)
    return [list({(one.resource, one.subject): one for one in by_badness}.values())]


def _last(samples: list[Sample]) -> list[Sample]:
    return samples[-1:]


def _last_not_empty(samples: list[list[Sample]]) -> list[list[Sample]]:
    return _last([one for one in samples if one] or samples)


_LEVELS: tuple[Stream[Any], ...] = (ARCHIVER, DATA_SIZES, HOST, MOUNTS, SERVER_FILES, STREAMING)
_LISTS: tuple[Stream[Any], ...] = (HORIZON, PROGRESS, QUOTAS, REGRESSIONS, SUBSCRIPTIONS)
_ROLLUPS: tuple[Rollup[Any], ...] = (
    Rollup(SESSIONS, _worst_sessions, SESSION_STEP),
    Rollup(SessionCollector.stream(), _worst_readings, SESSION_STEP),
    Rollup(STATEMENTS, _statements),
    Rollup(RELATIONS, _relations),
    Rollup(FUNCTIONS, _functions),
    Rollup(LIMITS, lambda samples: {one.database: one for one in samples}.values()),
    Rollup(DUE_TABLES, lambda samples: {due[0].database: due for due in samples if due}.values()),
    Rollup(IO, _io),
    Rollup(WAL, _worst_lag),
    Rollup(POOLERS, _worst_pools),
    Rollup(POOLER_ERRORS, lambda samples: [max(samples, key=lambda own: sum(one.count for one in own))]),
    Rollup(BACKUPS, _last),
    Rollup(SHORTAGES, _worst_shortages),
    Rollup(LOG, _log),
    Rollup(LOGGED_PLANS, _logged_plans),
    *(Rollup(stream, _last) for stream in _LEVELS),
    *(Rollup(stream, _last_not_empty) for stream in _LISTS),
)


@cache
def _rollup_of(name: str) -> Rollup[Any] | None:
    metrics = Rollup(readings_of(name.removeprefix(METRICS)), _worst_readings) if name.startswith(METRICS) else None
    return next((rollup for rollup in _ROLLUPS if rollup.stream.name == name), metrics)
