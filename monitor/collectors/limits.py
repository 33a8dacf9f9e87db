"""Counters that approach a hard limit, and indexes that were left invalid."""

from dataclasses import dataclass

from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import PerDatabaseCollector, Target
from monitor.collectors.sequence_paces import SequencePaces
from monitor.collectors.sequences import KnownPositions, SequenceUse, read_uses
from monitor.db.reader import Query, Reader
from monitor.db.role_functions import OWNER_CANNOT_READ, RUN_ROLE_SQL, has_role_functions
from monitor.errors import BlindSpot, QueryFailed
from monitor.history.store import Stream
from monitor.signals import Metric, Reading, readings_for

NOTABLE_RATIO = 0.5
OVERDUE_FACTOR = 1.5
"""The server starts freezing at its own limit. An age of 1.5 times that means that freezing is not working."""
DANGEROUS_AGE = 1_000_000_000
WRAPAROUND_AGE = 2**31 - 3_000_000
MAX_OLD_TABLES = 3
"""With more, or with the catalog among them, the whole database is at fault."""
LONGEST_PAUSE_SECONDS = 60
"""So that each of 200 databases is read in every second round, at the latest."""


def overdue_age(forced_at: float) -> float:
    return min(OVERDUE_FACTOR * forced_at, max(DANGEROUS_AGE, 0.8 * forced_at))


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
        return self.age / overdue_age(self.forced_at)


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
_AGES_QUERY = Query("freeze_ages", FreezeAge)
INVALID_QUERY = Query("invalid_indexes", InvalidIndex)


class LimitCollector(PerDatabaseCollector):
    name = "limits"
    cadence = "catalog"
    is_slow_moving = True
    least_when_due = 100
    metrics = (Metric.SEQUENCE_USED, Metric.FREEZE_OVERDUE, Metric.INVALID_INDEXES)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._unseen_sequences: dict[str, BlindSpot] = {}
        self._sequences: dict[str, tuple[KnownPositions, SequencePaces]] = {}

    def pause_after(self, seconds: float) -> float:
        return min(super().pause_after(seconds), LONGEST_PAUSE_SECONDS) if self.was_round_whole else 0

    def collect(self, now: float, *, is_due: bool = False) -> list[Reading]:
        readings, watched = super().collect(now, is_due=is_due), self.target.databases()
        self._sequences = {database: own for database, own in self._sequences.items() if database in watched}
        unseen = (spot for database, spot in self._unseen_sequences.items() if database in watched)
        self.blind_spots = [*self._blind_spots, *unseen]
        return readings

    def read(self, database: str, now: float) -> list[Reading]:
        with self.target.server.read(database) as reader:
            all_ages = self.try_rows(reader, _AGES_QUERY, f"The tables' ages in database {database}")
            invalid = self.try_rows(reader, INVALID_QUERY, f"The invalid indexes of database {database}")
            sequences = self._notable_sequences(reader, database, now)
        unread = {Metric.FREEZE_OVERDUE: all_ages is None, Metric.INVALID_INDEXES: invalid is None}
        self.unread |= {database} if any(unread.values()) else set()
        ages, invalid = [age for age in all_ages or () if age.overdue_ratio >= NOTABLE_RATIO], invalid or []
        limits = Limits(database, tuple(sequences), tuple(ages), tuple(invalid))
        if sequences or ages or invalid:
            self.target.history.append(LIMITS, now, limits)
        used = {Artifact(ArtifactType.SEQUENCE, s.name, database): s.used_ratio for s in sequences}
        readings = [
            *(readings_for(Metric.SEQUENCE_USED, used) if used or database not in self._unseen_sequences else ()),
            *readings_for(Metric.FREEZE_OVERDUE, {old: age.overdue_ratio for old, age in limits.oldest.items()}),
            *readings_for(Metric.INVALID_INDEXES, {Artifact(ArtifactType.INDEX, i.name, database): 1 for i in invalid}),
        ]
        return [reading for reading in readings if not unread.get(reading.metric)]

    def _notable_sequences(self, reader: Reader, database: str, now: float) -> list[SequenceUse]:
        self._unseen_sequences.pop(database, None)
        if database not in self._sequences:
            self._sequences[database] = KnownPositions(), SequencePaces(self.target.history, database)
        known, paces = self._sequences[database]
        ids = known.list_sequences(reader)
        try:
            positions = known.read(reader, ids, is_standby=self.target.known_facts().is_standby)
            paces.advance(positions, now)
            sequences = read_uses(reader, positions, NOTABLE_RATIO, paces.ahead())
        except QueryFailed as failure:  # Reading a sequence waits behind an ALTER of it.
            unseen = f"The sequences of database {database} were not read ({str(failure).rstrip('.')})"
            self._unseen_sequences[database] = BlindSpot(unseen, "resolve that error. pgmedic retries by itself.")
            self.unread.add(database)
            return []
        if positions or not ids:
            paces.follow(sequences)
        if hidden := len(ids) - len(positions):
            unseen = f"The position of {units.counted(hidden, 'sequence')} in database {database} is hidden"
            fix = OWNER_CANNOT_READ if has_role_functions(reader) else RUN_ROLE_SQL
            self._unseen_sequences[database] = BlindSpot(unseen, fix)
        return [one for one in sequences if one.used_ratio >= NOTABLE_RATIO]
