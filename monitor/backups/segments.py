"""Which WAL files an archive has, and which of those that a recovery needs it lacks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from monitor.backups.status import Gap

SEGMENT_NAME = re.compile("[0-9A-F]{24}")
IN_FLIGHT_FILES = 64
"""Both tools upload several files at once, so the newest ones arrive out of order."""


@dataclass(frozen=True)
class ServerView:
    """What the server says, to hold a repository against."""

    system_id: str | None
    segment_bytes: int
    archive_command: str
    archived: tuple[tuple[float, str], ...] = ()
    """Times by which it had archived each of these files, oldest first."""

    def archived_by(self, at: float) -> str | None:
        return next((name for seen_at, name in reversed(self.archived) if seen_at <= at), None)


class Archive:
    """As runs of consecutive files, since an archive can hold a million."""

    def __init__(self, segment_bytes: int) -> None:
        self._per_log = 2**32 // segment_bytes
        self._runs: dict[int, list[list[int]]] = defaultdict(list)

    def _place(self, name: str) -> tuple[int, int]:
        """Its timeline and its number."""
        return int(name[:8], 16), int(name[8:16], 16) * self._per_log + int(name[16:24], 16)

    def _name(self, timeline: int, number: int) -> str:
        return f"{timeline:08X}{number // self._per_log:08X}{number % self._per_log:08X}"

    def add(self, first: str, last: str, missing: Iterable[str] = ()) -> None:
        """The files from `first` to `last`, on the timeline of `last`."""
        (_, start), (timeline, end) = self._place(first), self._place(last)
        runs = self._runs[timeline]
        for hole in [*sorted(self._place(name)[1] for name in missing), end + 1]:
            if runs and runs[-1][1] + 1 == start:
                runs[-1][1] = hole - 1
            elif start < hole:
                runs.append([start, hole - 1])
            start = hole + 1

    def gaps(self, first_needed: str, archived: str | None) -> tuple[Gap, ...]:
        """From a backup's first file to the last that the server has archived. Earlier WAL may have been expired."""
        timeline, number = self._place(first_needed)
        if archived and self._place(archived)[0] < timeline:  # From when this server was the primary.
            archived = None
        # A later timeline than the server's is that of a restored copy.
        last_timeline = max(timeline, self._place(archived)[0]) if archived else max([timeline, *self._runs])
        runs = sorted(self._runs_between(timeline, last_timeline, number))
        newest = max((end for _, end, _ in runs), default=-1)
        last = max(number, self._place(archived)[1] if archived else newest - IN_FLIGHT_FILES)
        gaps = []
        for start, end, its_timeline in [*runs, (last + 1, last + 1, last_timeline)]:
            if number < start and number <= last:
                until = min(start - 1, last)
                names = self._name(timeline, number), self._name(its_timeline, until)
                is_archived = bool(archived and self._place(archived)[1] >= number)
                is_last = number > newest
                gaps.append(Gap(*names, until - number + 1, is_last and is_archived, is_last and not is_archived))
            if end >= number:
                number, timeline = end + 1, its_timeline
        return tuple(gaps)

    def _runs_between(self, first: int, last: int, needed: int) -> Iterator[tuple[int, int, int]]:
        """Of those timelines. An earlier one may go on past the point at which the last has left it."""
        fork = min((start for start, _ in self._runs.get(last, ())), default=-1)
        for timeline in (one for one in self._runs if first <= one <= last):
            for start, end in self._runs[timeline]:
                until = min(end, fork - 1) if timeline < last and fork >= needed else end
                if start <= until:
                    yield start, until, timeline

    def gaps_against(self, server: ServerView, first_needed: str, listed_at: float) -> tuple[Gap, ...] | None:
        """None if it has no hole, and it is not known what the server had archived when it was listed."""
        archived = server.archived_by(listed_at)
        return self.gaps(first_needed, archived) or (None if server.archived and not archived else ())
