"""A command prints old entries when it starts. This tells them from the new ones."""

import math
import re
import time
from array import array
from collections import Counter, deque
from collections.abc import Mapping

from monitor.logs.parse import MAX_PREFIX_LENGTH, TIME, time_of
from monitor.logs.server_text import ServerText

ENTRIES_REMEMBERED = 10_000
"""By their hashes, since entries do not arrive in the order of their times. Older ones are told by their times."""
REPEAT_SECONDS = 120
"""For this long after a start, or after the last repeated entry, a command may be printing old ones."""
BACKLOG_SECONDS = 30
"""Only for this long is an entry taken to be from before the first start, since the server's clock may be behind."""
UNDATED_BACKLOG_SECONDS = 3

_ENDS = {".log": re.compile(r"\n(?!\t)"), ".csv": re.compile(rf"\n(?={TIME},|\Z)"), ".json": re.compile("\n")}
_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? (?:[A-Za-z]+|[+-]\d+(?::\d\d)?))|\b(1\d{9}\.\d{3})\b")


class RepeatFilter:
    def __init__(self) -> None:
        self._began_at = time.time()
        self._first_text_at: float | None = None
        self._blocks: deque[tuple[float, array[int]]] = deque()
        self._remembered = 0
        self._forgotten_until = self._repeats_until = self._old_until = -math.inf
        self._expected = Counter[int]()

    def expect_repeats(self, *, is_other_server: bool) -> None:
        """The command has been started again. Another server's old entries are no repeats, and are not new either."""
        if is_other_server:
            self._began_at, self._first_text_at = time.time() - BACKLOG_SECONDS, None
        self._expected = Counter(one for _, hashes in self._blocks for one in hashes)
        self._old_until, self._repeats_until = self._forgotten_until, time.monotonic() + REPEAT_SECONDS

    def split(self, read: ServerText, offsets: Mapping[str, str], arrived_at: float) -> tuple[str, str]:
        """What was logged before the first start, and what is new. `arrived_at` is by the monotonic clock."""
        entries = list(filter(None, _ENDS[read.form.suffix].split(read.text)))
        if arrived_at < self._repeats_until:
            count, entries = len(entries), [entry for entry in entries if not self._is_repeat(entry, offsets)]
            self._repeats_until = arrived_at + REPEAT_SECONDS if len(entries) < count else self._repeats_until
        else:
            self._expected.clear()
        if not entries:
            return "", ""
        self._remember(entries, offsets)
        self._first_text_at = self._first_text_at or arrived_at
        passed, began_at = arrived_at - self._first_text_at, math.floor(self._began_at)
        if passed > BACKLOG_SECONDS or all((_time_in(entries[end], offsets) or 0) >= began_at for end in (0, -1)):
            return "", "\n".join(entries) + "\n"
        old, new = list[str](), list[str]()
        for entry in entries:
            at = _time_in(entry, offsets)
            is_old = passed < UNDATED_BACKLOG_SECONDS if at is None else at < began_at
            (old if is_old else new).append(f"{entry}\n")
        return "".join(old), "".join(new)

    def _is_repeat(self, entry: str, offsets: Mapping[str, str]) -> bool:
        if self._expected[key := hash(entry)] > 0:
            self._expected[key] -= 1
            return True
        return self._old_until > 0 and (_time_in(entry, offsets) or math.inf) <= self._old_until

    def _remember(self, entries: list[str], offsets: Mapping[str, str]) -> None:
        newest = next(filter(None, (_time_in(entry, offsets) for entry in reversed(entries))), -math.inf)
        self._blocks.append((newest, array("q", map(hash, entries))))
        self._remembered += len(entries)
        while self._remembered - len(self._blocks[0][1]) >= ENTRIES_REMEMBERED:
            until, hashes = self._blocks.popleft()
            self._forgotten_until, self._remembered = max(self._forgotten_until, until), self._remembered - len(hashes)


def _time_in(entry: str, offsets: Mapping[str, str]) -> float | None:
    if not (found := _TIME.search(entry, 0, MAX_PREFIX_LENGTH)):
        return None
    try:
        return float(found[2]) if found[2] else time_of(found[1], offsets)
    except ValueError:
        return None
