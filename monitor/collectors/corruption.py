"""Damaged data, as the log and the checksum counters report it, and the index or table that it is in."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector, Target
from monitor.collectors.log import LOG, LogCollector
from monitor.db.reader import Query
from monitor.errors import CannotSee
from monitor.history.store import Stream
from monitor.logs.damage import DamageClue, clue_in, is_from_vacuum, reports_damage, tables_in
from monitor.logs.parse import LogEntry
from monitor.signals import Metric, Reading, readings_for

RECENT_SECONDS = 600
"""How long one report counts as a reading, unless its relation is rebuilt or dropped."""
PLACES_KEPT, DATABASES_SEARCHED = 10, 20


@dataclass(frozen=True)
class DamagedRelation:
    database: str
    oid: int
    filenode: int | None
    name: str
    kind: str
    table: str
    """The one that an index or a TOAST table belongs to, or else itself."""
    table_spellings: list[str]
    is_unique: bool
    can_rebuild_online: bool

    @property
    def artifact(self) -> Artifact:
        if self.kind in ("i", "S"):
            return Artifact(ArtifactType.INDEX if self.kind == "i" else ArtifactType.SEQUENCE, self.name, self.database)
        return Artifact(ArtifactType.TABLE, self.table, self.database)


@dataclass(frozen=True)
class DamageReport:
    database: str
    at: float
    count: int
    entry: LogEntry | None = None
    """The last. None where only the checksum counter shows it."""
    clue: DamageClue | None = None
    candidates: tuple[DamagedRelation, ...] = ()
    """It is in one of these."""
    stops_vacuum: bool = False
    is_replaced: bool = False
    """Its file is no longer in use."""

    @property
    def relation(self) -> DamagedRelation | None:
        return self.candidates[0] if len(self.candidates) == 1 else None

    @property
    def artifact(self) -> Artifact:
        return self.relation.artifact if self.relation else Artifact(ArtifactType.DATABASE, self.database)


@dataclass(frozen=True)
class _ChecksumFailures:
    database: str
    count: int
    seconds_ago: float


DAMAGE = Stream("damage", list[DamageReport])
_CHECKSUMS_QUERY = Query("checksum_failures", _ChecksumFailures, is_shared=True)
_RELATIONS_QUERY = Query("damaged_relations", DamagedRelation)


class CorruptionCollector(Collector):
    name = "corruption"
    metrics = (Metric.CORRUPTION,)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._reports: dict[DamageClue, DamageReport] = {}
        self._read_until = -math.inf
        self._failing_before: set[str] = set()

    def collect(self, now: float) -> list[Reading] | None:
        history = self.target.history
        self._reports = {clue: one for clue, one in self._reports.items() if abs(now - one.at) <= RECENT_SECONDS}
        for at, entries in history.read(LOG, max(min(self._read_until, now), now - RECENT_SECONDS), now):
            for entry in filter(reports_damage, entries):
                if now - entry.at <= RECENT_SECONDS:
                    self._note(entry)
            self._read_until = at
        self._reports = {clue: self._rechecked(one) for clue, one in self._reports.items()}
        # A failed checksum is logged with no place, just before the error that has one.
        placed = {one.entry.pid for one in self._reports.values() if one.entry and one.clue and one.clue.filenode}
        reports = [one for one in self._reports.values() if not one.is_replaced and not _only_precedes(one, placed)]
        has_checksums = self.target.setting("data_checksums", now) == "on"
        reports += self._only_counted(now) if has_checksums else []
        if reports:
            history.append(DAMAGE, now, reports)
        _, of_the_log = history.latest(LogCollector.stream(), now) or (0, [])
        if reports or has_checksums or any(reading.metric is Metric.CRASHES for reading in of_the_log):
            return readings_for(Metric.CORRUPTION, {report.artifact: 1 for report in reports})
        return []

    def measured(self, readings: list[Reading]) -> list[Metric]:
        """Its alert resolves with time, even if the log cannot be read by then."""
        return [Metric.CORRUPTION]

    def _note(self, entry: LogEntry) -> None:
        clue = clue_in(entry)
        known = self._reports.get(clue)
        if known is None or (known.is_replaced and not clue.filenode and entry.at > known.at):
            if known is None and len(self._reports) >= PLACES_KEPT:
                return
            known = self._located(clue, entry)
        stops_vacuum = known.stops_vacuum or is_from_vacuum(entry)
        self._reports[clue] = replace(known, at=entry.at, count=known.count + 1, entry=entry, stops_vacuum=stops_vacuum)

    def _located(self, clue: DamageClue, entry: LogEntry) -> DamageReport:
        databases, found, were_all_read = self._databases_for(clue), list[DamagedRelation](), True
        for database in databases if clue.filenode or clue.names else ():
            try:
                found += self._relations(database, clue)
            except CannotSee:  # The damage may be in its catalog.
                were_all_read = False
        used = set(tables_in(entry))
        found = [one for one in found if not used.isdisjoint(one.table_spellings)] or found
        homes = {one.database for one in found} or set(databases)
        home = homes.pop() if len(homes) == 1 else self.target.home_database
        # On a standby, the catalog may not have the file yet.
        is_gone = bool(clue.filenode and not found and were_all_read) and not self.target.known_facts().is_standby
        return DamageReport(home, entry.at, 0, entry, clue, tuple(found[:PLACES_KEPT]), is_replaced=is_gone)

    def _databases_for(self, clue: DamageClue) -> list[str]:
        if clue.database_oid:
            with self.target.server.read() as reader:
                named = reader.run("SELECT datname::text FROM pg_database WHERE oid = %s::oid", (clue.database_oid,))
            return [name for (name,) in named]
        if clue.filenode or clue.database:
            return [clue.database or self.target.home_database]
        # Autovacuum's messages begin with the database's name.
        watched, name = self.target.databases(), next(iter(clue.names), "")
        first = sorted(watched, key=lambda one: (not name.startswith(f"{one}."), one != self.target.home_database))
        return first[:DATABASES_SEARCHED]

    def _relations(self, database: str, clue: DamageClue) -> list[DamagedRelation]:
        if not self.target.config.watches(database):
            raise CannotSee("it is not watched")
        with self.target.server.read(database) as reader:
            place = {"tablespace": clue.tablespace_oid, "filenode": clue.filenode, "names": list(clue.names)}
            return reader.rows(_RELATIONS_QUERY, schema=None, **place)

    def _rechecked(self, report: DamageReport) -> DamageReport:
        if (relation := report.relation) and not report.is_replaced:
            with suppress(CannotSee), self.target.server.read(relation.database) as reader:
                ((filenode,),) = reader.run("SELECT pg_relation_filenode(%s::oid)::bigint", (relation.oid,))
                return replace(report, is_replaced=filenode != relation.filenode)
        return report

    def _only_counted(self, now: float) -> list[DamageReport]:
        """Failures that the log has not shown by the read after the one that first counted them."""
        with self.target.server.read() as reader:
            counted = self.try_rows(reader, _CHECKSUMS_QUERY, "The checksum failures") or []
        recent = [one for one in counted if one.seconds_ago <= RECENT_SECONDS]
        unlogged = self._failing_before - {report.database for report in self._reports.values()}
        self._failing_before = {one.database for one in recent}
        return [
            DamageReport(one.database, now - one.seconds_ago, one.count) for one in recent if one.database in unlogged
        ]


def _only_precedes(report: DamageReport, placed_pids: set[int | None]) -> bool:
    entry = report.entry
    return bool(entry and entry.message.startswith("page verification failed") and entry.pid in placed_pids)
