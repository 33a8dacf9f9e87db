"""What takes the server's space. The server is asked, so this needs no access to its host."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector
from monitor.collectors.relation_files import RelationFile, estimated_files, other_partitions, read_file_facts
from monitor.db.reader import Query
from monitor.errors import BlindSpot, CannotSee
from monitor.history.store import Stream
from monitor.signals import Metric, Reading, readings_for

DATABASES_READ = 8
MIN_DATABASE_BYTES = 2**24
"""Twice an empty database. A smaller one is not worth a connection."""
TABLES_KEPT, MIN_FILE_BYTES = 10, 2**18
"""For each database."""
LARGE_BYTES = 100 * 2**20
"""Less is no threat to any disk, whatever its share."""


@dataclass(frozen=True)
class ServerFiles:
    """The files of one kind that belong to no database."""

    kind: Literal["WAL", "log", "temporary files", "notification queue"]
    place: str
    """As in `Mount.holds`."""
    pid: int | None
    """Of the process that writes temporary files."""
    size_bytes: float


@dataclass(frozen=True)
class DatabaseSize:
    name: str | None
    """None for all those that are small or not watched."""
    size_bytes: float
    files: tuple[RelationFile, ...] = ()
    """Of its largest tables."""

    def table(self, file: RelationFile) -> Artifact:
        return Artifact(ArtifactType.TABLE, file.whole, self.name)

    @property
    def empty_bytes(self) -> Counter[Artifact]:
        """By table: the free space in its mostly empty files, where that is not being reused."""
        found = Counter[Artifact]()
        for file in self.files:
            if file.is_mostly_waste and not file.is_reused and (file.free_bytes or 0) > file.dead_bytes:
                found[self.table(file)] += round(file.free_bytes or 0)
        return found


@dataclass(frozen=True)
class DataSizes:
    databases: tuple[DatabaseSize, ...]
    tablespaces: dict[str, float]
    """By place, without the default one. They hold parts of the databases."""


class _Size(NamedTuple):
    name: str
    size_bytes: float


SERVER_FILES = Stream("server_files", list[ServerFiles])
DATA_SIZES = Stream("data_sizes", DataSizes)
_FILES_QUERIES = {
    "The size of the WAL": Query("files_of_wal", ServerFiles),
    "The size of the log": Query("files_of_log", ServerFiles),
    "The size of the notification queue": Query("files_of_notifications", ServerFiles),
    "The size of the temporary files": Query("files_temporary", ServerFiles, is_shared=True),
}
_DATABASES_QUERY = Query("database_sizes", _Size, is_shared=True)
_TABLESPACES_QUERY = Query("tablespace_sizes", _Size, is_shared=True)


class FileCollector(Collector):
    name = "files"
    cadence = "catalog"
    core_share = 0.001

    def collect(self, now: float) -> None:
        if self.target.known_facts().can_monitor:
            with self.target.server.read() as reader:
                kinds = [self.try_rows(reader, query, unseen) for unseen, query in _FILES_QUERIES.items()]
            # Where the disks are seen, whatever is missing here would be taken for another program's files.
            if (files := [one for kind in kinds for one in kind or ()]) and not (
                None in kinds and self.target.postmaster_pid
            ):
                self.target.history.append(SERVER_FILES, now, files)


class SizeCollector(Collector):
    name = "sizes"
    cadence = "catalog"
    core_share = 0.0005
    is_slow_moving = True
    metrics = (Metric.WASTED_SHARE,)

    def collect(self, now: float) -> list[Reading] | None:
        if not self.target.known_facts().can_monitor:
            return None
        with self.target.server.read() as reader:
            sizes = self.try_rows(reader, _DATABASES_QUERY, "The databases' sizes")
            tablespaces = self.try_rows(reader, _TABLESPACES_QUERY, "The tablespaces' sizes")
        if sizes is None:
            return None
        watched, self.unread = self.target.databases(), set()
        largest = [DatabaseSize(*one) for one in sizes if one.name in watched][:DATABASES_READ]
        databases, unseen = [], []
        for database in largest:
            try:
                databases.append(self._with_files(database))
            except CannotSee as failure:
                databases.append(database)
                self.unread.add(str(database.name))
                missed = f"The largest tables of database {database.name} were not read ({str(failure).rstrip('.')})"
                unseen.append(BlindSpot(missed, "resolve that error. pgmedic retries by itself."))
        self.blind_spots = unseen
        others = DatabaseSize(None, sum(one.size_bytes for one in sizes) - sum(one.size_bytes for one in largest))
        self.target.history.append(DATA_SIZES, now, DataSizes((*databases, others), dict(tablespaces or ())))
        shares = {
            table: empty / database.size_bytes
            for database in databases
            for table, empty in database.empty_bytes.items()
            if empty >= LARGE_BYTES
        }
        return readings_for(Metric.WASTED_SHARE, shares) if shares or not unseen else None

    def _with_files(self, database: DatabaseSize) -> DatabaseSize:
        if database.size_bytes < MIN_DATABASE_BYTES:
            return database
        with self.unless_rejected(f"tables of {database.name}"), self.target.server.read(database.name) as reader:
            facts = read_file_facts(reader)
            files = [*estimated_files(reader, facts), *other_partitions(facts)]
        tables = Counter[str]()
        for file in files:
            tables[file.whole] += round(file.size_bytes)
        kept = dict(tables.most_common(TABLES_KEPT))
        return replace(database, files=tuple(f for f in files if f.whole in kept and f.size_bytes >= MIN_FILE_BYTES))
