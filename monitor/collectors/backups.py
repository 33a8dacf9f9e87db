"""The backups and the WAL archive, as the backup tool itself sees them."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from monitor import units
from monitor.backups import pgbackrest, wal_g
from monitor.backups.segments import SEGMENT_NAME, ServerView
from monitor.backups.status import BACKUPS, TOOL_NAMES, BackupStatus
from monitor.collectors.base import Collector, Target
from monitor.config import BackupConfig
from monitor.db.reader import Query, Reader
from monitor.errors import BlindSpot, CannotSee
from monitor.signals import Metric, Reading

log = logging.getLogger(__name__)

RETRY_SECONDS = 300
"""While something is wrong, so that its end is noticed soon."""
STALE_SECONDS = 3600
ARCHIVED_KEPT = 1500
"""A day of readings, to compare with a file that is that old."""


class _Archived(NamedTuple):
    name: str
    seconds_ago: float


_ARCHIVED_QUERY = Query("last_archived", _Archived)
_SETTINGS = (
    "SELECT name, setting FROM pg_settings WHERE name IN ('wal_segment_size', 'archive_command', 'archive_mode')"
)


@dataclass(frozen=True)
class Result:
    statuses: tuple[BackupStatus, ...]
    blind_spots: tuple[BlindSpot, ...]


def view_of(target: Target, reader: Reader, earlier: Sequence[tuple[float, str]] = ()) -> ServerView:
    """`earlier` is what the server was seen to have archived before."""
    archived = list(earlier)
    for name, seconds_ago in reader.rows(_ARCHIVED_QUERY):
        # A history file or a .partial one says nothing of the segments.
        is_segment = SEGMENT_NAME.fullmatch(name[:24]) and not name.endswith(".partial")
        if is_segment and not (archived and archived[-1][1] == name[:24]):
            archived.append((time.time() - seconds_ago, name[:24]))
    settings = dict(reader.run(_SETTINGS))
    if target.known_facts().is_standby and settings.get("archive_mode") != "always":
        archived = []  # It is from when this server was the primary.
    size, command = int(settings["wal_segment_size"]), settings.get("archive_command", "")
    return ServerView(target.known_facts().system_id, size, command, tuple(archived[-ARCHIVED_KEPT:]))


def read_backups(config: BackupConfig, server: ServerView) -> Result:
    """It can take as long as the command's timeout, for each command."""
    unseen: list[str] = []
    statuses: list[BackupStatus] = []
    try:
        statuses.extend((pgbackrest if config.tool == "pgbackrest" else wal_g).read(config, server, unseen))
    except CannotSee as failure:
        unseen.append(str(failure))
    if statuses and (age := _listing_age(config, statuses[0].read_at)) > max(STALE_SECONDS, 2 * config.interval):
        unseen.append(f"archive_file is {units.duration(age)} older than the status")
    what = f"The backups of {config.name or TOOL_NAMES[config.tool]} were not {'all ' if statuses else ''}read"
    fix = "check the job that writes it" if config.status_file else "run that command as pgmedic's user, and see why"
    return Result(tuple(statuses), tuple(BlindSpot(f"{what} ({why})", f"{fix} (docs/backups.md).") for why in unseen))


def _listing_age(config: BackupConfig, status_at: float) -> float:
    with suppress(OSError):
        return status_at - config.archive_file.stat().st_mtime if config.archive_file else 0
    return 0


class _Source:
    """A tool can take minutes over a remote repository, so it runs in a thread that nothing waits for."""

    def __init__(self, config: BackupConfig) -> None:
        self.config, self.thread = config, threading.Thread()
        self.result = Result((), (BlindSpot("The backups' status has not been read yet", "wait for the command."),))
        self._began_at = -math.inf

    def start_if_due(self, server: ServerView) -> None:
        is_amiss = self.result.blind_spots or any(map(_is_failing, self.result.statuses))
        pause = min(self.config.interval, RETRY_SECONDS if is_amiss else math.inf)
        if time.monotonic() - self._began_at >= pause and not self.thread.is_alive():
            self._began_at = time.monotonic()
            self.thread = threading.Thread(target=self._read, args=[server], name="backups", daemon=True)
            self.thread.start()

    def _read(self, server: ServerView) -> None:
        try:
            self.result = read_backups(self.config, server)
        except Exception:
            log.exception("Reading the status of %s failed", self.config.tool)
            self.result = Result((), (BlindSpot("The backups were not read", "report the error in pgmedic's log."),))


class BackupCollector(Collector):
    name = "backups"
    cadence = "catalog"
    metrics = (Metric.BACKUP_AGE, Metric.BACKUP_OVERDUE, Metric.BACKUP_BROKEN, Metric.ARCHIVE_MISSING)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._sources = [_Source(config) for config in target.config.backups]
        self._archived: Sequence[tuple[float, str]] = ()
        self.latest: list[BackupStatus] = []

    def collect(self, now: float) -> list[Reading] | None:
        if not self._sources:
            return None
        with self.target.server.read() as reader:
            server = view_of(self.target, reader, self._archived)
        self._archived, results = server.archived, [source.result for source in self._sources]
        for source in self._sources:
            source.start_if_due(server)
        self.blind_spots = [spot for result in results for spot in result.blind_spots]
        if (statuses := [status for result in results for status in result.statuses]) != self.latest:
            self.target.history.append(BACKUPS, now, statuses)
        self.latest = statuses
        readings = sorted((one for status in statuses for one in _readings(status, now)), key=lambda one: one.value)
        return list({(one.metric, one.subject): one for one in readings}.values())  # The worst repository of each.

    def wait(self) -> None:
        """For the commands that are running. The next `collect` has their results."""
        for source in self._sources:
            if source.thread.is_alive():
                source.thread.join()


def _readings(status: BackupStatus, now: float) -> Iterator[Reading]:
    yield Reading(Metric.BACKUP_BROKEN, float(status.is_broken), status.artifact)
    if (age := status.age(now)) is not None:
        yield Reading(Metric.BACKUP_AGE, age, status.artifact)
        yield Reading(Metric.BACKUP_OVERDUE, age / status.allowed_age, status.artifact)
    if status.gaps is not None:
        yield Reading(Metric.ARCHIVE_MISSING, sum(gap.files for gap in status.gaps), status.artifact)


def _is_failing(status: BackupStatus) -> bool:
    return status.is_broken or bool(status.gaps) or (status.age(time.time()) or 0) > status.allowed_age
