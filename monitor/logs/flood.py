"""Counts every error of a log that is too large to parse, and picks the entries that are worth parsing."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, cast

from monitor.db.transactions import OWN_MARK
from monitor.logs.languages import CONTINUATIONS, SEVERITIES
from monitor.logs.parse import CRASH_MESSAGES, ERROR_SEVERITIES, LABEL_END, MAX_PLAN_LENGTH, label_spellings

PARSED_WHOLE = 2**20
"""Characters in one read. Parsing costs some twenty times as much as counting, so more are only sampled."""
SAMPLE_ENTRIES, SAMPLE_LENGTH = 600, 2**20
"""For the errors, and again for the other entries."""
FIRST_OF_A_KIND = 5
"""These are picked however rare their kind is."""
MAX_KINDS = 200
"""A function can raise a new message each time. Further kinds count as one, unless they are urgent."""
MAX_PICKED_LENGTH = 8 * 2**20
URGENT = re.compile(
    "|".join(message[:30] for message in CRASH_MESSAGES)
    + "|deadlock detected|server process|database system|out of (shared )?memory|invalid page|could not (read|write)"
)

# A kind is a severity and the words up to the first name or number.
WORDS = r"(?:[0-9A-Z]{5}: )?(?:duration: [\d.]++ ms  )?([A-Za-z ]{0,40}+)"
Kind = tuple[str, str]
_OURS: Kind = ("", "")


@cache
def _entry_pattern(suffix: str, labels: tuple[str, ...]) -> re.Pattern[str]:
    """It takes the rest of the entry with it, so that a label which a statement quotes is never looked at."""
    label = f"({'|'.join(map(re.escape, labels))})"
    if suffix == ".json":
        return re.compile(rf'"error_severity": ?"{label}"(?:.{{0,40}}?"message": ?")?{WORDS}.*+')
    if suffix == ".csv":
        return re.compile(rf',(?=[^\d,"]){label},\w{{5}},(?="?{WORDS})[^"\n]*+(?:"[^"]*+"[^"\n]*+)*+')
    return re.compile(rf"{label}{LABEL_END}{WORDS}.*+(?:\n\t.*+)*+")


class _Picked(NamedTuple):
    place: int
    number: int
    """Among those of its kind."""
    text: str


@dataclass
class _Sample:
    """Every n-th entry of each kind, so that the kinds keep their proportions. n doubles as the log grows."""

    counts: Counter[Kind] = field(default_factory=Counter)
    picked: list[_Picked] = field(default_factory=list)
    stride: int = 1

    def thin_out(self, arriving: int) -> None:
        length = sum(len(one.text) for one in self.picked if one.number >= FIRST_OF_A_KIND)
        excess = max((self.counts.total() + arriving) / self.stride / SAMPLE_ENTRIES, length / SAMPLE_LENGTH)
        if excess > 1:
            self.stride *= 2 ** math.ceil(math.log2(excess))
            self.picked = [one for one in self.picked if one.number < FIRST_OF_A_KIND or not one.number % self.stride]

    def due(self, kind: Kind, count: int) -> list[int]:
        """Counts that many more, and gives the numbers of those to pick."""
        if kind not in self.counts and len(self.counts) >= MAX_KINDS and not URGENT.match(kind[1]):
            kind = kind[0], ""
        first = self.counts[kind]
        self.counts[kind] = end = first + count
        sampled = -(-max(first, FIRST_OF_A_KIND) // self.stride) * self.stride
        return [*range(first, min(end, FIRST_OF_A_KIND)), *range(sampled, end, self.stride)]


@dataclass(frozen=True)
class Flood:
    length: int
    errors: int
    """All, but for pgmedic's own."""
    recognised_share: float


class FloodSampler:
    """Takes one read's text, in one form."""

    def __init__(self, suffix: str, codecs: frozenset[str]) -> None:
        self._suffix = suffix
        self._labels = label_spellings(codecs)
        self._held: list[str] = []
        self._length = self._searched = self._lines = self._recognised = 0
        self._errors, self._others = _Sample(), _Sample()

    def add(self, text: str) -> None:
        self._held.append(text)
        self._length += len(text)
        if self._length > PARSED_WHOLE:
            self._held = [self._search("".join(self._held), is_last=False)]

    def finish(self) -> tuple[str, Flood | None]:
        """The text to parse. With no flood, that is all of it."""
        if self._length <= PARSED_WHOLE:
            return "".join(self._held), None
        self._search("".join(self._held), is_last=True)
        text = "".join(one.text for one in sorted([*self._errors.picked, *self._others.picked]))
        share = min(1, self._recognised / max(1, self._lines)) if self._suffix == ".log" else float(bool(text))
        return text, Flood(self._length, self._errors.counts.total(), share)

    def _search(self, text: str, *, is_last: bool) -> str:
        """Returns the last entry, which may go on in the next text."""
        found, lines = self._labelled(text)
        self._lines += lines
        self._recognised += len(found)
        end = len(text)
        if found and not is_last:
            last = self._head_of(found, len(found) - 1)
            if len(text) - (start := text.rfind("\n", 0, found[last].start()) + 1) <= PARSED_WHOLE:
                found, end = found[:last], start
        kinds = cast(list[Kind], list(map(re.Match.groups, found)))
        for place in self._own_entries(text, end, found):
            kinds[place] = _OURS
        counts = Counter(kinds)
        severities = {kind: self._labels.get(kind[0], CONTINUATIONS[0]) for kind in counts}
        errors = [kind for kind in counts if severities[kind] in ERROR_SEVERITIES]
        others = [kind for kind in counts if severities[kind] not in (*ERROR_SEVERITIES, *CONTINUATIONS)]
        for sample, own in ((self._errors, errors), (self._others, others)):
            sample.thin_out(sum(counts[kind] for kind in own))
            room = MAX_PICKED_LENGTH - sum(len(one.text) for one in sample.picked)
            for kind in own:
                place = -1
                for number in sample.due(kind, counts[kind]):
                    place = kinds.index(kind, place + 1)
                    if room > 0 or (number < FIRST_OF_A_KIND and URGENT.match(kind[1])):
                        entry = self._entry_at(text, found, place)
                        sample.picked.append(_Picked(self._searched + found[place].start(), number, entry))
                        room -= len(entry)
        self._searched += end
        return text[end:]

    def _labelled(self, text: str) -> tuple[list[re.Match[str]], int]:
        """With the number of lines that should have a label. In stderr, English ones alone are found much faster."""
        lines = 0
        if self._suffix == ".log":
            lines = text.count("\n") - text.count("\n\t")
            if len(found := list(_entry_pattern(".log", (*SEVERITIES, *CONTINUATIONS)).finditer(text))) >= lines:
                return found, lines
        return list(_entry_pattern(self._suffix, tuple(self._labels)).finditer(text)), lines

    def _is_further(self, match: re.Match[str]) -> bool:
        return self._labels[match[1]] in CONTINUATIONS

    def _head_of(self, found: list[re.Match[str]], place: int) -> int:
        while place and self._is_further(found[place]):
            place -= 1
        return place

    def _own_entries(self, text: str, end: int, found: list[re.Match[str]]) -> Iterator[int]:
        at = -1
        while (at := text.find(OWN_MARK, at + 1, end)) >= 0:
            place = bisect_right(found, at, key=re.Match.start) - 1
            if place >= 0 and self._labels[found[place][1]] != "DETAIL":
                yield self._head_of(found, place)

    def _entry_at(self, text: str, found: list[re.Match[str]], place: int) -> str:
        start = text.rfind("\n", 0, found[place].start()) + 1
        while place + 1 < len(found) and self._is_further(found[place + 1]):
            place += 1
        entry = text[start : found[place].end()]
        return f"{entry[:MAX_PLAN_LENGTH] if self._suffix == '.log' else entry}\n"
