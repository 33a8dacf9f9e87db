"""Which indexes are known to be unused. A scan counter at zero says so only if it has seen a whole week's queries."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from monitor import units
from monitor.collectors.base import Target
from monitor.collectors.wal import FIRST_TIMELINE, WAL, last_standby_seen
from monitor.db.reader import Query, Reader
from monitor.errors import QueryFailed

UNUSED_AFTER_SECONDS = 7 * 86400
"""Long enough for a weekly job to have run."""


class _Unscanned(NamedTuple):
    oid: str
    table_oid: str


@dataclass(frozen=True)
class _Counters:
    reset_seconds_ago: float | None
    begun_seconds_ago: float | None
    is_counting: bool
    is_standby: bool
    has_standbys: bool


@dataclass(frozen=True)
class IndexUse:
    long_unscanned: frozenset[int]
    """The oids of those that had no scan a week ago. One that has none now either is unused."""
    doubt: str
    """Why the other indexes cannot be called unused."""
    are_counters_complete: bool = False
    """They have seen every query for a week, so only an index's own age is in doubt."""


_UNSCANNED_QUERY = Query("unscanned_indexes", _Unscanned)
_COUNTERS_QUERY = Query("scan_counters", _Counters)


def _kind(database: str) -> str:
    return f"unscanned_index@{database}"


def record_unscanned(reader: Reader, target: Target, database: str, now: float) -> None:
    """The catalog does not say how old an index is. They go by oid, since one that is made anew counts from zero."""
    target.history.keep_versions(_kind(database), now, reader.rows(_UNSCANNED_QUERY))


def read_index_use(reader: Reader, target: Target, database: str) -> IndexUse:
    now = time.time()
    try:
        with reader.attempt():
            (counters,) = reader.rows(_COUNTERS_QUERY)
    except QueryFailed as failure:
        return IndexUse(frozenset(), f"the age of the scan counters could not be read ({failure})")
    if doubt := _missed_servers(counters, target, now) or _missed_time(counters, target, now):
        return IndexUse(frozenset(), doubt)
    recorded = target.history.versions(_kind(database), now - UNUSED_AFTER_SECONDS)
    return IndexUse(frozenset(map(int, recorded)), "pgmedic has watched them for less than a week", True)


def _missed_servers(counters: _Counters, target: Target, now: float) -> str | None:
    if counters.is_standby:
        return "this is a standby, and the primary counts its own scans"
    if counters.has_standbys or now - last_standby_seen(target.history) < UNUSED_AFTER_SECONDS:
        return "a standby may scan them, and counts its own scans"
    return None


def _missed_time(counters: _Counters, target: Target, now: float) -> str | None:
    if not counters.is_counting:
        return "track_counts is off"
    _, wal = target.history.latest(WAL) or (0, None)
    facts = target.known_facts()
    if facts.timeline != FIRST_TIMELINE and not (facts.is_timeline_known and wal and wal.promoted_at):
        return "it is not known when this server became the primary"
    ages = {
        "this server became the primary": now - wal.promoted_at if wal and wal.promoted_at else None,
        "the scan counters were reset": counters.reset_seconds_ago,
        "the server's counters began": counters.begun_seconds_ago or 0,
    }
    young = ((event, age) for event, age in ages.items() if age is not None and age < UNUSED_AFTER_SECONDS)
    return next((f"{event} only {units.duration(age)} ago" for event, age in young), None)
