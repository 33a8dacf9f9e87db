"""Counters that head for a hard limit, and indexes that were left invalid."""

from contextlib import suppress
from dataclasses import dataclass

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import PerDatabaseCollector
from monitor.connection import Query
from monitor.errors import QueryFailed
from monitor.history import Stream
from monitor.signals import Metric, Reading, readings_for

NOTABLE_RATIO = 0.5
SEQUENCES_READ = 2000
OVERDUE_FACTOR = 1.5
"""The server starts freezing at its own limit. Half as much again means that this is not working."""
DANGEROUS_AGE = 1_000_000_000
WRAPAROUND_AGE = 2**31 - 3_000_000
MAX_OLD_TABLES = 3
"""With more, or with the catalog among them, the whole database is at fault."""


@dataclass(frozen=True)
class SequenceUse:
    name: str
    type: str
    last_value: float
    limit: float
    used_ratio: float
    narrow_column: str | None
    """The column that runs out before the sequence does."""
    columns: list[str]


@dataclass(frozen=True)
class FreezeAge:
    table: str
    is_catalog: bool
    oid: int
    counter: str
    age: int
    forced_at: int
    is_being_vacuumed: bool

    @property
    def overdue_ratio(self) -> float:
        return self.age / min(OVERDUE_FACTOR * self.forced_at, max(DANGEROUS_AGE, 0.8 * self.forced_at))


@dataclass(frozen=True)
class InvalidIndex:
    name: str
    table: str
    is_unique: bool


@dataclass(frozen=True)
class Limits:
    database: str
    sequences: tuple[SequenceUse, ...]
    ages: tuple[FreezeAge, ...]
    invalid_indexes: tuple[InvalidIndex, ...]

    @property
    def oldest(self) -> dict[Artifact, FreezeAge]:
        ages = sorted(self.ages, key=lambda age: age.overdue_ratio)
        overdue = [age for age in ages if age.overdue_ratio > 1] or ages[-1:]
        if len(overdue) > MAX_OLD_TABLES or any(age.is_catalog for age in overdue):
            return {Artifact(ArtifactType.DATABASE, self.database): overdue[-1]}
        return {Artifact(ArtifactType.TABLE, age.table, self.database): age for age in overdue}


LIMITS = Stream("limits", Limits)
_SEQUENCES_QUERY = Query("sequence_use", SequenceUse)
_AGES_QUERY = Query("freeze_ages", FreezeAge)
INVALID_QUERY = Query("invalid_indexes", InvalidIndex)


class LimitCollector(PerDatabaseCollector):
    name = "limits"
    cadence = "catalog"
    is_slow_moving = True
    metrics = (Metric.SEQUENCE_USED, Metric.FREEZE_OVERDUE, Metric.INVALID_INDEXES)

    def read(self, database: str, now: float) -> list[Reading]:
        sequences = None
        with self.target.server.read(database) as reader:
            ages, invalid = reader.rows(_AGES_QUERY), reader.rows(INVALID_QUERY)
            # Reading a sequence waits behind an ALTER of it. The next read will do.
            with suppress(QueryFailed), reader.attempt():
                sequences = reader.rows(_SEQUENCES_QUERY, notable=NOTABLE_RATIO, most=SEQUENCES_READ)
        if sequences is None:
            self.unread.add(database)
        ages = [age for age in ages if age.overdue_ratio >= NOTABLE_RATIO]
        limits = Limits(database, tuple(sequences or ()), tuple(ages), tuple(invalid))
        if sequences or ages or invalid:
            self.target.history.append(LIMITS, now, limits)
        used = {Artifact(ArtifactType.SEQUENCE, s.name, database): s.used_ratio for s in limits.sequences}
        return [
            *([] if sequences is None else readings_for(Metric.SEQUENCE_USED, used)),
            *readings_for(Metric.FREEZE_OVERDUE, {old: age.overdue_ratio for old, age in limits.oldest.items()}),
            *readings_for(Metric.INVALID_INDEXES, {Artifact(ArtifactType.INDEX, i.name, database): 1 for i in invalid}),
        ]
