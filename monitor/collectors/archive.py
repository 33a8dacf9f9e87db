"""The archiver, and the WAL that waits for it."""

from dataclasses import dataclass

from monitor.collectors.base import Collector, Target
from monitor.db.reader import Query
from monitor.history.store import Stream
from monitor.signals import Metric, Reading

MIN_BACKLOG_FILES, MIN_BACKLOG_SECONDS = 3, 4
"""A burst of WAL leaves a short queue for a moment."""
DRAINS_WITHIN_SECONDS = 30


@dataclass(frozen=True)
class Archiver:
    archived: int
    failed: int
    is_last_try_failed: bool
    waiting_files: int
    waited_seconds: float


ARCHIVER = Stream("archiver", Archiver)
_QUERY = Query("archiver", Archiver)


class ArchiveCollector(Collector):
    name = "archive"
    metrics = (Metric.ARCHIVE_STUCK,)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._earlier: tuple[float, Archiver] | None = None

    def collect(self, now: float) -> list[Reading] | None:
        archiving = ("always",) if self.target.known_facts().is_standby else ("on", "always")
        if not (mode := self.target.setting("archive_mode", now)):
            return None
        if mode not in archiving:
            return [Reading(Metric.ARCHIVE_STUCK, 0)]
        with self.target.server.read() as reader:
            (archiver,) = reader.rows(_QUERY)
        self.target.history.append(ARCHIVER, now, archiver)
        earlier, self._earlier = self._earlier, (now, archiver)
        is_stuck = archiver.is_last_try_failed
        if earlier and archiver.waiting_files >= MIN_BACKLOG_FILES and archiver.waited_seconds >= MIN_BACKLOG_SECONDS:
            gained = earlier[1].waiting_files - archiver.waiting_files
            is_stuck |= gained * DRAINS_WITHIN_SECONDS < archiver.waiting_files * (now - earlier[0])
        return [Reading(Metric.ARCHIVE_STUCK, archiver.waiting_files if is_stuck else 0)]
