"""The vacuums, index builds, copies and backups that are under way."""

from dataclasses import dataclass, replace

from monitor import units
from monitor.collectors.base import Collector, Target
from monitor.db.optional_views import OptionalViews
from monitor.db.reader import Query
from monitor.history.store import Stream

_STEADY_PHASES = ("scanning heap", "acquiring sample rows", "seq scanning heap", "streaming database files", "")
"""Each is the first and longest of its command, so the time so far says how long the rest will take."""
PACE_SECONDS = 2
"""The least time over which a pace is measured."""


@dataclass(frozen=True)
class Progress:
    pid: int
    command: str
    database: str | None
    oid: int
    table: str | None
    """None outside the database in which it was read."""
    phase: str
    done: int
    total: int
    seconds: float
    is_autovacuum: bool
    prevents_wraparound: bool
    pace: float | None = None
    """Done each second, since it was first seen. A vacuum skips pages, so its average from the start can mislead."""

    @property
    def share_done(self) -> float | None:
        """Of its phase. A vacuum's counts stay as its scan left them."""
        is_counted = self.total and (self.command != "VACUUM" or self.phase in _STEADY_PHASES)
        return min(1.0, self.done / self.total) if is_counted else None

    @property
    def seconds_left(self) -> float | None:
        if not self.total or self.phase not in _STEADY_PHASES:
            return None
        return max(0, self.total - self.done) / (self.pace or max(1, self.done) / max(1, self.seconds))

    @property
    def yields(self) -> bool:
        """The server cancels it for any statement that has waited deadlock_timeout for its lock."""
        return self.is_autovacuum and not self.prevents_wraparound

    @property
    def title(self) -> str:
        what = "anti-wraparound vacuum" if self.prevents_wraparound else self.command
        where = self.table or (f"a table of database {self.database}" if self.oid else None)
        return f"{'automatic ' if self.yields else ''}{what}{f' of {where}' if where else ''}"

    @property
    def state(self) -> str:
        done = None if self.share_done is None else f"{units.percent(self.share_done)} done"
        left = f"at least {units.duration(self.seconds_left)} to go" if self.seconds_left else None
        return ", ".join(filter(None, [f"running for {units.duration(self.seconds)}", self.phase, done, left]))


PROGRESS = Stream("progress", list[Progress])
PROGRESS_QUERY = Query("progress", Progress, is_shared=True)


class ProgressCollector(Collector):
    name = "progress"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._views = OptionalViews(self.try_rows)
        self._first_seen: dict[tuple[int, int, str], Progress] = {}

    def collect(self, now: float) -> None:
        with self.target.server.read() as reader:
            work = {(one.pid, one.oid, one.phase): one for one in self._views.rows(reader, PROGRESS_QUERY)}
        # A session may have begun the same command again.
        self._first_seen = {
            key: first if (first := self._first_seen.get(key)) and first.seconds <= one.seconds else one
            for key, one in work.items()
        }
        self.target.history.append(PROGRESS, now, [_with_pace(one, self._first_seen[key]) for key, one in work.items()])


def _with_pace(work: Progress, first: Progress) -> Progress:
    seconds = work.seconds - first.seconds
    return replace(work, pace=max(1, work.done - first.done) / seconds) if seconds >= PACE_SECONDS else work
