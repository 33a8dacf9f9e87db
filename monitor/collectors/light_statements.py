"""Records the statements that are not among the heaviest, so that totals are whole and a slowdown has a before."""

import math
from collections.abc import Callable, Iterable, Mapping

from monitor.history.retention import TEXT_TOUCH_SECONDS
from monitor.history.store import History
from monitor.workload.statement_totals import LIGHT_STATEMENTS, StatementTotals

TEXTS_AT_ONCE = 5000
CHARACTERS_A_DAY = 5_000_000
"""Some applications send thousands of new statements an hour, whose texts would fill the history."""
_DAY_SECONDS = 86400


class LightStatements:
    def __init__(self, history: History, is_own_text: Callable[[str], bool]) -> None:
        """`is_own_text` is asked only about the statements of our own role."""
        self._history, self._is_own_text = history, is_own_text
        self._known: set[int] = set()
        self._own: set[int] = set()
        self._textless: dict[int, bool] = {}
        """For each, whether it comes first."""
        self._forgotten_at = self._day_began_at = -math.inf
        self._characters_left = 0

    def look_up(self, now: float, by_role: Mapping[str, StatementTotals], own_role: str) -> None:
        """Notes which of them have no text in the history yet."""
        if abs(now - self._forgotten_at) >= TEXT_TOUCH_SECONDS:
            self._forgotten_at, self._known, self._own, self._textless = now, set(), set(), {}
        for role, totals in by_role.items():
            new = set(totals.ids) - self._known - self._textless.keys()
            self._textless |= dict.fromkeys(new, role == own_role)
            texts = self._history.texts(map(str, new)) if new else {}
            self._learn(texts, now)

    def record(self, now: float, by_role: Mapping[str, StatementTotals], own_role: str) -> None:
        parts = [totals.without(self._own) if role == own_role else totals for role, totals in by_role.items()]
        if len((light := StatementTotals.merged(parts)).rows):
            self._history.append(LIGHT_STATEMENTS, now, light)

    def want_texts(self, keys: Iterable[str]) -> None:
        """Of heavier statements too, which may not run again before texts are next read."""
        self._textless |= dict.fromkeys(map(int, keys), True)

    def wanted_texts(self, now: float) -> list[str]:
        """The heavier ones come first, and our own role's: only its text shows that a statement is ours."""
        if abs(now - self._day_began_at) >= _DAY_SECONDS:
            self._day_began_at, self._characters_left = now, CHARACTERS_A_DAY
        ids = sorted(self._textless, key=lambda one: not self._textless[one])[:TEXTS_AT_ONCE]
        return list(map(str, ids)) if self._characters_left > 0 else []

    def note_fetched(self, asked: list[str], texts: Mapping[str, str], now: float) -> None:
        """A statement that the server has evicted is not asked for again."""
        self._characters_left -= sum(len(texts.get(key, "")) for key in asked)
        self._learn(texts, now)
        for key in asked:
            self._textless.pop(int(key), None)

    def _learn(self, texts: Mapping[str, str], now: float) -> None:
        if texts:
            self._history.touch_texts(now, texts)
        for key, text in texts.items():
            self._known.add(int(key))
            if self._textless.pop(int(key), True) and self._is_own_text(text):
                self._own.add(int(key))
