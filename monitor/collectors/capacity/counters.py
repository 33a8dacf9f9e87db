"""The gauges of transaction ids, multixact ids and sequences."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.capacity.gauges import Consumer, Gauge, Resource
from monitor.collectors.capacity.space import FRESH_SECONDS, fresh
from monitor.collectors.horizon import HORIZON
from monitor.collectors.limits import LIMITS, WRAPAROUND_AGE, overdue_age
from monitor.collectors.sequence_paces import FOLLOWED_FACTOR, FollowedSequences
from monitor.db.reader import Query
from monitor.history.store import History

SAME_AGE_SHARE = 0.9
"""A database stays the oldest while it has this share of the highest age, so that an alert keeps its object."""
FASTEST_KEPT, FULLEST_KEPT = 15, 5
"""Sequences of the whole server."""
LIMITS_READ = 50
PEAK_MARGIN, HIGHEST_ROUTINE_AGE = 1.25, 1_600_000_000
"""An age goes on rising while its vacuum runs, by about so much. Past three quarters of the limit, none is routine."""


class DatabaseAge(NamedTuple):
    database: str
    counter: str
    age: int
    forced_at: int


AGES_QUERY = Query("database_ages", DatabaseAge, is_shared=True)


def age_gauges(history: History, ages: list[DatabaseAge], known: Mapping[str, Gauge], now: float) -> Iterator[Gauge]:
    """`ages` are oldest first, and `known` is the sample before."""
    for counter, resource in (("transaction", Resource.TRANSACTION_IDS), ("multixact", Resource.MULTIXACT_IDS)):
        if not (own := [one for one in ages if one.counter == counter]):
            continue
        oldest, named = own[0], known[resource].artifact.name if resource in known else None
        as_old = (one.database for one in own if one.age >= SAME_AGE_SHARE * oldest.age)
        database = Artifact(ArtifactType.DATABASE, named if named and named in as_old else oldest.database)
        holders = fresh(history, HORIZON, now) if resource is Resource.TRANSACTION_IDS else None
        consumers = [Consumer("holder", one.artifact, one.age) for one in (holders or ())[:1]]
        if oldest.age > oldest.forced_at:
            consumers += _oldest_table(history, database.name, counter, now)
        yield Gauge(resource, database, oldest.age, WRAPAROUND_AGE, tuple(consumers), routine_age(oldest.forced_at))


def routine_age(forced_at: float) -> float:
    return max(overdue_age(forced_at), min(PEAK_MARGIN * forced_at, HIGHEST_ROUTINE_AGE))


def _oldest_table(history: History, database: str, counter: str, now: float) -> list[Consumer]:
    recorded = history.read(LIMITS, now - FRESH_SECONDS, now, at_most=LIMITS_READ)
    ages = next((limits.ages for _, limits in reversed(recorded) if limits.database == database), ())
    own = [one for one in ages if one.counter == counter]
    return [Consumer("oldest table", Artifact(ArtifactType.TABLE, one.table, database), one.age) for one in own[:1]]


def sequence_gauges(followed: Mapping[str, FollowedSequences], known: Collection[str]) -> list[Gauge]:
    """Of the sequences that are followed in each database: those that end soonest, and the fullest."""
    seconds_left = {}
    for database, own in followed.items():
        for one in own.sequences:
            use, sequence = one.use, Artifact(ArtifactType.SEQUENCE, one.use.name, database)
            size = abs(use.limit - use.origin)
            gauge = Gauge(Resource.SEQUENCE, sequence, round(use.used_ratio * size), size)
            seconds_left[gauge] = one.seconds_left / (FOLLOWED_FACTOR if gauge.key in known else 1)
    fullest = sorted(seconds_left, key=lambda gauge: -gauge.level / (gauge.limit or 1))
    return list(dict.fromkeys([*sorted(fullest, key=seconds_left.__getitem__)[:FASTEST_KEPT], *fullest[:FULLEST_KEPT]]))
