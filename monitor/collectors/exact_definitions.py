"""The SQL of each index, function, view and statistics object, so that one can be put back just as it was."""

import json
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, groupby
from typing import NamedTuple

from monitor.artifacts import Artifact
from monitor.collectors.catalog_parts import PART_OF_OID, FoundNames, RecordedParts
from monitor.db.reader import Query, Reader, as_array
from monitor.errors import QueryFailed
from monitor.history.store import History, Stream
from monitor.sql.redaction import sql_without_passwords

MAX_OBJECTS, ROUND_SECONDS = 1000, 0.3
"""For one round of one database. The rest wait for the next."""
OBJECTS_AT_ONCE = 50
"""Spelling a view out locks its tables until the statement is undone, and the server's lock table is small."""
MAX_SQL_LENGTH = 100_000
"""Characters, of all that one name stands for. Longer SQL is not recorded."""
LOSS_MEMORY_SECONDS = 7 * 86400
"""A weekly job meets the loss of its index this late."""

_DROPPED_MEANWHILE = ("XX000", "42P01", "42704")
_ASSIGNED_SECRET = re.compile(
    r"(?i)((?:passw(?:or)?d|secret|token|(?:api|secret)_?key)\b\"?(?:[\w ()]{0,40}(?::=|\bdefault)|\s*=>?|\s+to)\s*e?)"
    r"'(?:[^']|'')+'"
)


@dataclass(frozen=True)
class RecordedIndex:
    name: str
    oid: int
    table: str
    definition: str
    columns: list[str]
    is_unique: bool
    constraint: str | None
    """The definition of the one that it backs, which has the same name."""
    tablespace: str | None
    parent_oid: int | None
    """Of the partitioned index that it is attached to."""


@dataclass(frozen=True)
class RecordedSql:
    statements: list[str]
    has_masked_password: bool = False


@dataclass(frozen=True)
class LostIndexes:
    """Those that were dropped, or replaced by another definition, since the round before."""

    database: str
    indexes: tuple[RecordedIndex, ...]


class _Stamp(NamedTuple):
    part: int
    id: str
    oids: list[int]
    stamp: str | None
    """None for an invalid index. It may be half dropped, so what was recorded of it stays."""
    is_locked: bool

    @property
    def type(self) -> str:
        return self.id.partition(":")[0]


class _Statement(NamedTuple):
    id: str
    sql: str | None


LOST_INDEXES = Stream("lost_indexes", LostIndexes)
_STAMPS_QUERY = Query("definition_stamps", _Stamp, fragments=(PART_OF_OID,))
_INDEXES_QUERY = Query("exact_indexes", RecordedIndex)
_STATEMENTS_QUERY = Query("exact_statements", _Statement)


def _kind(database: str | None) -> str:
    """Each version is a stamp, a blank, and JSON."""
    return f"sql@{database}"


def recorded_sql(history: History, artifact: Artifact, at: float = math.inf) -> RecordedSql | None:
    """Of a function with all its overloads, a view or a statistics object."""
    stored = history.version(_kind(artifact.database), artifact.id, at)
    fields = json.loads(stored.partition(" ")[2]) if stored else None
    return RecordedSql(**fields) if fields else None


def lost_indexes(history: History, database: str | None, until: float) -> list[tuple[float, RecordedIndex]]:
    """Each with when it was first missed, the newest first. It may have been built again since."""
    rounds = reversed(history.read(LOST_INDEXES, until - LOSS_MEMORY_SECONDS, until))
    return [(at, index) for at, lost in rounds if lost.database == database for index in lost.indexes]


class ExactDefinitions:
    """Of one database."""

    def __init__(self, history: History, database: str) -> None:
        self._history, self._database, self._parts = history, database, RecordedParts()
        self._unread = Counter[int]()
        """By part: the objects that were locked, or did not fit in a round."""

    def record(
        self,
        reader: Reader,
        stamps: dict[int, str],
        now: float,
        has_table: Callable[[str], bool],
        *,
        with_backlog: bool,
    ) -> None:
        """Reads those that are new or changed. Of a large backlog, it reads some only if asked to."""
        history, kind, parts = self._history, _kind(self._database), self._parts.changed(stamps)
        with_backlog |= self._unread.total() <= OBJECTS_AT_ONCE
        if with_backlog:
            sums = zip(self._unread, accumulate(self._unread.values(), initial=0), strict=False)
            parts |= {part for part, earlier in sums if earlier < MAX_OBJECTS}
        if not parts:
            return
        changed, new, found, index_oids, unread = (
            list[_Stamp](),
            list[_Stamp](),
            FoundNames(),
            set[int](),
            Counter[int](),
        )
        earlier = set(history.version_names(kind, now) if self._parts.stamps is None else self._parts.names_in(parts))
        for one in reader.each(_STAMPS_QUERY, parts=as_array(parts)):
            found.add(one.part, one.id)
            index_oids.update(one.oids if one.type == "index" else ())
            stored = history.version(kind, one.id, now) if one.id in earlier else None
            if one.stamp and one.stamp != (stored or "").partition(" ")[0]:
                unread[one.part] += 1
                if not one.is_locked and len(queue := changed if stored else new) < MAX_OBJECTS:
                    queue.append(one)
        wanted = [*changed, *(new if with_backlog else new[:OBJECTS_AT_ONCE])][:MAX_OBJECTS]
        read = dict(_spelled_out(reader, wanted))
        unread.subtract(one.part for one in wanted if one.id in read)
        updates = read | dict.fromkeys(name for name in earlier if name not in found)

        lost = []
        for id in sorted(updates):
            before, after = _index_in(id, history.version(kind, id, now)), _index_in(id, updates[id])
            # A renamed index keeps its oid, and one that was rebuilt its definition.
            if before and before.oid not in index_oids and (not after or after.definition != before.definition):
                lost += [before] if has_table(before.table) else []
        if lost:
            history.append(LOST_INDEXES, now, LostIndexes(self._database, tuple(lost)))
        if updates:
            history.update_versions(kind, now, updates.items())
        self._parts.keep(stamps, parts, found)
        self._unread = Counter({part: count for part, count in self._unread.items() if part not in parts}) + unread


def _index_in(id: str, stored: str | None) -> RecordedIndex | None:
    fields = json.loads(stored.partition(" ")[2]) if stored and id.startswith("index:") else None
    return RecordedIndex(**fields) if fields else None


def _spelled_out(reader: Reader, wanted: list[_Stamp]) -> Iterator[tuple[str, str]]:
    deadline = time.monotonic() + ROUND_SECONDS
    # A lock may have been asked for since the stamps were read.
    reader.set("lock_timeout", "1ms")
    for start in range(0, len(wanted), OBJECTS_AT_ONCE):
        for type, group in groupby(
            sorted(wanted[start : start + OBJECTS_AT_ONCE], key=lambda one: one.id), lambda one: one.type
        ):
            stamps = {one.id: one for one in group}
            oids = as_array(oid for one in stamps.values() for oid in one.oids)
            try:
                with reader.attempt(undo=True):
                    found = dict(_indexes(reader, oids) if type == "index" else _statements(reader, type, oids))
            except QueryFailed as failure:
                if failure.is_denied:
                    raise
                if failure.is_timeout or failure.sqlstate in _DROPPED_MEANWHILE:
                    continue
                found = dict.fromkeys(stamps)  # Asking again in each round would only fill the server's log.
            for id in found.keys() & stamps.keys():
                yield id, f"{stamps[id].stamp} {json.dumps(asdict(record) if (record := found[id]) else None)}"
        if time.monotonic() > deadline:
            return


def _indexes(reader: Reader, oids: str) -> Iterator[tuple[str, RecordedIndex | RecordedSql | None]]:
    """With its password masked, an index would be another one."""
    for index in reader.rows(_INDEXES_QUERY, oids=oids):
        is_kept = len(index.definition) <= MAX_SQL_LENGTH and _masked(index.definition) == index.definition
        yield f"index:{index.name}", index if is_kept else None


def _statements(reader: Reader, type: str, oids: str) -> Iterator[tuple[str, RecordedIndex | RecordedSql | None]]:
    statements: dict[str, list[str]] = defaultdict(list)
    for id, sql in reader.rows(_STATEMENTS_QUERY, type=type, oids=oids):
        statements[id] += [sql] if sql else []
    for id, texts in statements.items():
        is_kept = 0 < sum(map(len, texts)) <= MAX_SQL_LENGTH
        masked = RecordedSql(list(map(_masked, texts))) if is_kept else None
        yield id, masked and replace(masked, has_masked_password=masked.statements != texts)


def _masked(sql: str) -> str:
    """A function's body may also keep a secret in a variable, an argument's default or a setting."""
    return sql_without_passwords(_ASSIGNED_SECRET.sub(r"\1'***'", sql))
