"""Gives a statement one id, whether it was sampled, logged or counted.

The id is the server's query id where there is one. A session has none while its statement is parsed or waits for a
lock there, and a log entry has none. Those are matched to a query id by their text, or else keep their fingerprint.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from monitor.artifacts import Artifact
from monitor.sql.classification import READ_CHARACTERS
from monitor.sql.identity import Shape, fingerprint, is_query_id, shape_of
from monitor.workload.sessions import Session


class _Known(NamedTuple):
    statement: Artifact
    text: str
    shape: Shape
    is_cut: bool


class StatementIndex:
    """Finds a statement by its text. Of several that fit equally well, the one that was added first wins."""

    def __init__(self) -> None:
        self._by_shape: dict[str, list[_Known]] = defaultdict(list)
        self._prepared: dict[str | None, list[_Known]] = defaultdict(list)

    def add(self, statement: Artifact, text: str, *, is_cut: bool = False) -> None:
        known = _Known(statement, text, shape_of(text), is_cut or len(text) > READ_CHARACTERS)
        if known.shape.words:
            self._by_shape[known.shape.text].append(known)
        if known.shape.prepared_name and not _is_execute(known.shape):
            self._prepared[known.shape.prepared_name].append(known)

    def find(self, text: str, database: str | None, *, is_cut: bool = False) -> Artifact | None:
        """With no database, it looks in all of them."""
        shape = shape_of(text)
        # Before PostgreSQL 18 each length of an IN list has its own query id, and before 16 each text of a SET or CALL.
        fitting = self.candidates(text, database, is_cut=is_cut)
        best = max(fitting, key=lambda one: (one.text == text, one.shape.words == shape.words), default=None)
        return best.statement if best else None

    def candidates(self, text: str, database: str | None, *, is_cut: bool) -> list[_Known]:
        shape = shape_of(text)

        def here(found: Iterable[_Known]) -> list[_Known]:
            return [one for one in found if database in (None, one.statement.database)]

        same = here(self._by_shape.get(shape.text, ()))
        if _is_execute(shape):
            return _if_one_shape(here(self._prepared.get(shape.prepared_name, ()))) or same
        is_cut = is_cut or len(text) > READ_CHARACTERS
        if not is_cut or not shape.head:
            return same
        known = here(one for group in self._by_shape.values() for one in group)
        longer = [one for one in known if not one.is_cut and one.shape.text.startswith(shape.head)]
        also_cut = [one for one in known if one.is_cut and _overlap(one.shape, shape)]
        # Statements that differ only after the cut cannot be told apart, and a guess would blame the wrong one.
        is_one = len({one.statement for one in also_cut}) == 1
        return [one for one in same if not one.is_cut] or _if_one_shape(longer) or (also_cut if is_one else [])


def _is_execute(shape: Shape) -> bool:
    return shape.words[:1] == ("execute",)


def _if_one_shape(found: list[_Known]) -> list[_Known]:
    return found if len({one.shape.text for one in found}) == 1 else []


def _overlap(one: Shape, other: Shape) -> bool:
    return bool(one.head) and (one.head.startswith(other.head) or other.head.startswith(one.head))


class SessionStatements:
    """Which statement each sampled session was running."""

    def __init__(
        self,
        sessions: Iterable[Session],
        counted_now: Callable[[], Mapping[Artifact, str]],
        counted_earlier: Callable[[], Mapping[Artifact, str]] = dict,
    ) -> None:
        """The two give the texts of pg_stat_statements, heaviest first. Each is called only if needed."""
        examples: dict[tuple[str, str | None], Session] = {}
        for session in sessions:
            examples.setdefault((session.query_key, session.database), session)
        doubtful = [one for one in examples.values() if not _has_useful_id(one)]
        counted = counted_now() if doubtful else {}
        unnamed = [one for one in doubtful if one.statement not in counted]
        self._index = StatementIndex()
        self._names: dict[tuple[str, str | None], Artifact | None] = {}
        """None where several query ids fit, and each session's own text has to decide."""
        if not unnamed:
            return
        for statement, text in counted.items():
            self._index.add(statement, text)
        for one in examples.values():
            if (one.statement in counted or _has_useful_id(one)) and not (
                one.is_query_cut and counted.get(one.statement)
            ):
                self._index.add(one.statement, one.query, is_cut=one.is_query_cut)
        # A statement whose calls all wait for a lock is not counted while they wait.
        if not all(map(self._candidates, unnamed)):
            for statement, text in counted_earlier().items():
                if not self._index.find(text, statement.database):
                    self._index.add(statement, text)
        # Whole texts and PREPAREs come first, so that cut texts and EXECUTEs can find them.
        for one in sorted(unnamed, key=lambda one: (one.is_query_cut, _is_execute(shape_of(one.query)))):
            self._name(one)

    def of(self, session: Session) -> Artifact:
        if (key := (session.query_key, session.database)) not in self._names:
            return session.statement
        named = self._names[key] or self._index.find(session.query, session.database, is_cut=session.is_query_cut)
        return named or session.statement

    def _candidates(self, session: Session) -> set[Artifact]:
        found = self._index.candidates(session.query, session.database, is_cut=session.is_query_cut)
        return {one.statement for one in found}

    def _name(self, session: Session) -> None:
        own = fingerprint(session.query) if is_query_id(session.query_key) else session.query_key
        found = self._candidates(session)
        statement, *others = found or [replace(session.statement, name=own)]
        self._names[session.query_key, session.database] = None if others else statement
        if not found or (shape_of(session.query).prepared_name and not others):
            self._index.add(statement, session.query, is_cut=session.is_query_cut)


def _has_useful_id(session: Session) -> bool:
    """An EXECUTE has an id of its own, for each set of values, but is counted under the id of the prepared query."""
    return is_query_id(session.query_key) and not shape_of(session.query).prepared_name
