"""What the collectors saw, kept in SQLite and bounded by age and size."""

import json
import math
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from monitor.config import HistoryConfig
from monitor.errors import BlindSpot
from monitor.history.memory_fallback import FileWithMemoryFallback
from monitor.history.migrations import migrations
from monitor.history.row_keys import KeyHasher
from monitor.history.sqlite import SqliteFile, damaged_files_in
from monitor.signals import Reading

SETTINGS = "setting"
"""The kind of version that holds every setting's value, as pg_settings gives it."""
Sample = TypeVar("Sample")

_TRIM_ROWS = 500
_TEXTS_WANTED = "target = ? AND key IN (SELECT value FROM json_each(?))"
_MAX_CLOCK_STEP_SECONDS = 86400
"""Samples dated further ahead are kept, since then the clock is more likely to be wrong."""


@dataclass(frozen=True)
class Stream(Generic[Sample]):
    """A series of samples of one type. A field added to the type needs a default, so that old samples still load."""

    name: str
    type: type[Sample]

    @cached_property
    def adapter(self) -> TypeAdapter[Sample]:
        return TypeAdapter(self.type)

    def decoded(self, rows: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, Sample]]:
        """A damaged sample is a gap like any other."""
        for at, body in rows:
            with suppress(zlib.error, ValidationError):
                yield at, self.adapter.validate_json(zlib.decompress(body))


def readings_of(collector: str) -> Stream[list[Reading]]:
    return Stream(f"metrics.{collector}", list[Reading])


@dataclass(frozen=True)
class Change:
    """None stands for absent."""

    name: str
    at: float
    old: str | None
    new: str | None


class HistoryFile:
    def __init__(self, path: Path, config: HistoryConfig, *, holds_lock: bool = False) -> None:
        on_renewal = (lambda _: None) if holds_lock else None
        self._hasher = cache(lambda: KeyHasher(path.parent))
        self._file = FileWithMemoryFallback(
            SqliteFile(path, migrations(self._hasher), durable=False, on_renewal=on_renewal)
        )
        self._config = config
        self._thinned_at = -math.inf

    def retry_disk(self) -> None:
        self._file.retry_disk()

    def of(self, target: str) -> "History":
        return History(self._file, target, self._config.max_age, self._hasher)

    def size(self) -> int:
        with self._file.read() as db:
            pages, free, page_size = (
                db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
            )
        return int((pages - free) * page_size)

    def trim(self, now: float) -> None:
        """Drops what is too old, then the oldest samples until the rest fits. An object's newest version stays."""
        if self._file.is_in_memory:
            return
        cutoff = now - self._config.max_age
        while self._drop_oldest_samples(before=cutoff):
            pass
        while self.size() > self._config.max_size and (dropped := self._drop_oldest_samples(before=math.inf)):
            cutoff = min(now, max(cutoff, *dropped))
        if abs(now - self._thinned_at) >= History.TEXT_TOUCH_SECONDS:
            self._thinned_at = now
            self._drop_outdated(cutoff)
        with self._file.read() as db:
            db.executescript("PRAGMA incremental_vacuum")

    def _drop_outdated(self, cutoff: float) -> None:
        """It reads every version, so it is done seldom."""
        with self._file.write() as db:
            db.execute("DELETE FROM texts WHERE used_at < ?", (cutoff - History.TEXT_TOUCH_SECONDS,))
            db.execute(
                """DELETE FROM versions AS old WHERE EXISTS (
                       SELECT 1 FROM versions AS newer
                       WHERE (newer.target, newer.kind, newer.name) = (old.target, old.kind, old.name)
                         AND newer.at > old.at AND newer.at < ?)""",
                (cutoff,),
            )
            db.execute("DELETE FROM versions WHERE value IS NULL AND at < ?", (cutoff,))

    def _drop_oldest_samples(self, before: float) -> list[float]:
        # Small batches in the order written: no scan of the whole file, and the collectors are never kept waiting.
        with self._file.write() as db:
            dropped = db.execute(
                """DELETE FROM samples WHERE rowid IN (SELECT rowid FROM samples ORDER BY rowid LIMIT ?) AND at < ?
                   RETURNING at""",
                (_TRIM_ROWS, before),
            )
            return [at for (at,) in dropped.fetchall()]

    def close(self) -> None:
        self._file.file.close()


class History:
    """One target's part of the file."""

    TEXT_TOUCH_SECONDS = 3600

    def __init__(
        self, file: FileWithMemoryFallback, target: str, max_age: float, hasher: Callable[[], KeyHasher]
    ) -> None:
        self._file, self._target, self.max_age, self._hasher = file, target, max_age, hasher

    @property
    def hasher(self) -> KeyHasher:
        return self._hasher()

    @property
    def generation(self) -> int:
        """It changes when all that was stored is lost."""
        return self._file.file.renewals

    def gaps(self) -> list[BlindSpot]:
        folder = self._file.file.path.parent
        in_memory = BlindSpot(
            f"Only the last few minutes of history are kept, since {folder} cannot be written", "free some space there."
        )
        return [*([in_memory] if self._file.is_in_memory else []), *damaged_files_in(folder)]

    def drop_future_samples(self) -> None:
        """After the clock was set back. Samples that are now dated in the future would be taken for current ones."""
        with self._file.write() as db:
            ahead = (self._target, now := time.time(), now + _MAX_CLOCK_STEP_SECONDS)
            # The streams are found by hops through the index, which is not read whole.
            db.execute(
                """WITH RECURSIVE streams (name) AS (
                       SELECT '' UNION ALL
                       SELECT (SELECT min(stream) FROM samples WHERE target = ?1 AND stream > name)
                       FROM streams WHERE name IS NOT NULL)
                   DELETE FROM samples WHERE target = ?1 AND stream IN streams AND at > ?2 AND at < ?3""",
                ahead,
            )
            later = "FROM versions WHERE target = ?1 AND at > ?2 AND at < ?3"
            db.execute(f"REPLACE INTO versions SELECT target, kind, name, ?2, value {later} ORDER BY at", ahead)
            db.execute(f"DELETE {later}", ahead)

    def append(self, stream: Stream[Sample], at: float, sample: Sample) -> None:
        body = zlib.compress(stream.adapter.dump_json(sample))
        with self._file.write() as db:
            db.execute("INSERT INTO samples VALUES (?, ?, ?, ?)", (self._target, stream.name, at, body))

    def read(
        self, stream: Stream[Sample], since: float, until: float, *, at_most: int | None = None
    ) -> list[tuple[float, Sample]]:
        """Samples in (since, until], oldest first. `at_most` thins them evenly, and keeps the newest."""
        with self._file.read() as db:
            found = db.execute(
                "SELECT rowid, at FROM samples WHERE target = ? AND stream = ? AND at > ? AND at <= ? ORDER BY at DESC",
                (self._target, stream.name, since, until),
            ).fetchall()
            stride = max(1, math.ceil(len(found) / at_most)) if at_most else 1
            bodies = [
                (at, db.execute("SELECT body FROM samples WHERE rowid = ?", (rowid,)).fetchone()[0])
                for rowid, at in reversed(found[::stride])
            ]
        return list(stream.decoded(bodies))

    def latest(self, stream: Stream[Sample], until: float | None = None) -> tuple[float, Sample] | None:
        with self._file.read() as db:
            rows = db.execute(
                "SELECT at, body FROM samples WHERE target = ? AND stream = ? AND at <= ? ORDER BY at DESC LIMIT 1",
                (self._target, stream.name, time.time() if until is None else until),
            ).fetchall()
        return next(stream.decoded(rows), None)

    def keep_versions(self, kind: str, at: float, values: Iterable[tuple[str, str]]) -> None:
        """Takes every object of a kind, by name, and stores those that changed, came or went."""
        store = "INSERT OR REPLACE INTO versions VALUES (?, ?, ?, ?, ?)"
        with self._file.write() as db:
            # Hashes, since the names and values of a large catalog would take ten megabytes.
            unseen = {hash(name): hash(value) for name, value in self._versions(db, kind, at)}
            changed = ((name, value) for name, value in values if unseen.pop(hash(name), None) != hash(value))
            db.executemany(store, ((self._target, kind, name, at, value) for name, value in changed))
            gone = [name for name, _ in self._versions(db, kind, at) if hash(name) in unseen] if unseen else []
            db.executemany(store, ((self._target, kind, name, at, None) for name in gone))

    def keep_version(self, kind: str, name: str, at: float, value: str, *, is_only: bool = False) -> None:
        """Stores one object if it has changed. `is_only` drops its earlier versions."""
        with self._file.write() as db:
            if self.version(kind, name, math.inf) == value:
                return
            if is_only:
                db.execute("DELETE FROM versions WHERE (target, kind, name) = (?, ?, ?)", (self._target, kind, name))
            db.execute("INSERT OR REPLACE INTO versions VALUES (?, ?, ?, ?, ?)", (self._target, kind, name, at, value))

    def past_versions(self, kind: str, name: str, count: int) -> list[tuple[float, str]]:
        """The newest first."""
        with self._file.read() as db:
            return db.execute(
                """SELECT at, value FROM versions WHERE (target, kind, name) = (?, ?, ?) AND value IS NOT NULL
                   ORDER BY at DESC LIMIT ?""",
                (self._target, kind, name, count),
            ).fetchall()

    def versions(self, kind: str, at: float, *, beginning: str = "") -> dict[str, str]:
        """Of the objects whose names begin so."""
        with self._file.read() as db:
            return dict(self._versions(db, kind, at, beginning))

    def _versions(self, db: sqlite3.Connection, kind: str, at: float, beginning: str = "") -> Iterator[tuple[str, str]]:
        rows = db.execute(
            """SELECT name, value, max(at) FROM versions
               WHERE target = ?1 AND kind = ?2 AND +at <= ?3 AND name BETWEEN ?4 AND ?4 || char(0x10FFFF)
               GROUP BY name""",
            (self._target, kind, at, beginning),
        )
        return ((name, value) for name, value, _ in rows if value is not None)

    def setting(self, name: str, at: float) -> str:
        """As pg_settings last showed it, or empty."""
        return self.version(SETTINGS, name, at) or ""

    def version(self, kind: str, name: str, at: float) -> str | None:
        with self._file.read() as db:
            row = db.execute(
                "SELECT value FROM versions WHERE target = ? AND kind = ? AND name = ? AND at <= ? ORDER BY at DESC",
                (self._target, kind, name, at),
            ).fetchone()
        return row[0] if row else None

    def times(self, stream: Stream[Sample], since: float, until: float) -> list[float]:
        with self._file.read() as db:
            found = "SELECT at FROM samples WHERE target = ? AND stream = ? AND at > ? AND at <= ? ORDER BY at"
            return [at for (at,) in db.execute(found, (self._target, stream.name, since, until))]

    def changes(self, kind: str, since: float, until: float) -> list[Change]:
        """The first recording of a kind does not count as a change."""
        with self._file.read() as db:
            rows = db.execute(
                """SELECT name, at, (SELECT value FROM versions
                                     WHERE (target, kind, name) = (?1, ?2, v.name) AND at < v.at
                                     ORDER BY at DESC), value
                   FROM versions AS v WHERE target = ?1 AND kind = ?2 AND at <= ?4
                     AND at > max(?3, (SELECT min(at) FROM versions WHERE target = ?1 AND kind = ?2))
                   ORDER BY at, name""",
                (self._target, kind, since, until),
            )
            return [Change(*row) for row in rows]

    def keep_texts(self, at: float, texts: Mapping[str, str]) -> None:
        with self._file.write() as db:
            db.executemany(
                "INSERT OR REPLACE INTO texts VALUES (?, ?, ?, ?)",
                [(self._target, key, at, text) for key, text in texts.items()],
            )

    def touch_texts(self, at: float, keys: Iterable[str]) -> None:
        with self._file.write() as db:
            db.execute(
                f"UPDATE texts SET used_at = ? WHERE used_at < ? AND {_TEXTS_WANTED}",
                (at, at - self.TEXT_TOUCH_SECONDS, self._target, json.dumps(list(keys))),
            )

    def texts(self, keys: Iterable[str]) -> dict[str, str]:
        with self._file.read() as db:
            wanted = (self._target, json.dumps(list(keys)))
            return dict(db.execute(f"SELECT key, text FROM texts WHERE {_TEXTS_WANTED}", wanted))
