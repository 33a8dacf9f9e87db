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
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter

from monitor.config import HistoryConfig
from monitor.errors import BlindSpot
from monitor.history import retention
from monitor.history.memory_fallback import STREAMS, FileWithMemoryFallback
from monitor.history.migrations import migrations
from monitor.history.retention import TEXT_TOUCH_SECONDS
from monitor.history.row_keys import KeyHasher
from monitor.history.sqlite import SqliteFile, damaged_files_in
from monitor.signals import Reading

SETTINGS = "setting"
"""The kind of version that holds every setting's value, as pg_settings gives it."""
Sample = TypeVar("Sample")

METRICS = "metrics."
"""How the name of a collector's stream of readings begins."""
_BODIES_AT_ONCE = 50
_KEPT_DECODED = 30
"""Of a stream that is read often: as many as the follow-up of an open incident reads, every few seconds."""
_IN_RANGE = "target = ? AND stream = ? AND at > ? AND at <= ?"
_TEXTS_WANTED = "target = ? AND key IN (SELECT value FROM json_each(?))"
_MAX_CLOCK_STEP_SECONDS = 86400
"""Samples dated further ahead are kept, since then the clock is more likely to be wrong."""


@dataclass(frozen=True)
class Stream(Generic[Sample]):
    """A series of samples of one type. A field added to the type needs a default, so that old samples still load."""

    name: str
    type: type[Sample]
    is_read_often: bool = False
    """Its newest samples are kept decoded, so they must not be changed."""

    @cached_property
    def adapter(self) -> TypeAdapter[Sample]:
        return TypeAdapter(self.type)

    def encode(self, sample: Sample) -> bytes:
        text = self.adapter.dump_json(sample)
        # Setting up zlib's usual 256 kB takes longer than compressing a small sample.
        packer = zlib.compressobj(wbits=12, memLevel=4) if len(text) < 2**12 else zlib.compressobj()
        return packer.compress(text) + packer.flush()

    def decode(self, body: bytes) -> Sample:
        return self.adapter.validate_json(zlib.decompress(body))


def readings_of(collector: str) -> Stream[list[Reading]]:
    return Stream(METRICS + collector, list[Reading])


@dataclass(frozen=True)
class Change:
    """None stands for absent."""

    name: str
    at: float
    old: str | None
    new: str | None


class Progress(NamedTuple):
    summed_until: float = 0
    rolled_up_until: float = 0
    """Older samples have been replaced by fewer."""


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
        return History(self._file, target, self._config, self._hasher)

    def targets(self) -> list[str]:
        """Those that have samples."""
        with self._file.read() as db:
            return [name for (name,) in db.execute("SELECT target FROM targets WHERE sample_bytes > 0 ORDER BY 1")]

    def size(self) -> int:
        with self._file.read() as db:
            return retention.used_bytes(db)

    def trim(self, now: float) -> None:
        if self._file.is_in_memory:
            return
        is_due = abs(now - self._thinned_at) >= TEXT_TOUCH_SECONDS
        self._thinned_at = now if is_due else self._thinned_at
        with self._file.read() as db:
            targets = db.execute("SELECT target FROM targets").fetchall()
        for (target,) in targets:
            cutoff = retention.trim_samples(self._file, target, self._config, now)
            if is_due:
                retention.drop_outdated(self._file, target, cutoff)
        with self._file.read() as db:
            db.executescript("PRAGMA incremental_vacuum")

    def close(self) -> None:
        self._file.close()


class History:
    """One target's part of the file."""

    def __init__(
        self, file: FileWithMemoryFallback, target: str, config: HistoryConfig, hasher: Callable[[], KeyHasher]
    ) -> None:
        self._file, self._target, self._hasher = file, target, hasher
        self.max_age, self._max_size = config.max_age, config.max_size
        self._newest: dict[bytes, Any] = {}
        """By their stored form."""

    @property
    def hasher(self) -> KeyHasher:
        return self._hasher()

    @property
    def generation(self) -> int:
        """It changes when all that was stored is lost."""
        return self._file.file.renewals

    @property
    def is_in_memory(self) -> bool:
        return self._file.is_in_memory

    def used_share(self) -> float:
        """Of its size limit."""
        with self._file.read() as db:
            return retention.bytes_of(db, self._target) / self._max_size

    def progress(self) -> Progress:
        with self._file.read() as db:
            found = "SELECT summed_until, rolled_up_until FROM targets WHERE target = ?"
            return Progress(*db.execute(found, (self._target,)).fetchone() or ())

    def note_progress(self, **times: float) -> None:
        with self._file.write() as db:
            db.execute(
                """INSERT INTO targets VALUES (?, 0, ?, ?) ON CONFLICT (target)
                   DO UPDATE SET summed_until = excluded.summed_until, rolled_up_until = excluded.rolled_up_until""",
                (self._target, *self.progress()._replace(**times)),
            )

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
            db.execute(
                f"""{STREAMS}
                    DELETE FROM samples WHERE target = ?1 AND stream IN streams AND at > ?2 AND at < ?3""",
                ahead,
            )
            db.execute(
                """UPDATE targets SET summed_until = ?3, rolled_up_until = min(rolled_up_until, ?3)
                   WHERE target = ?1 AND summed_until > ?2""",
                (self._target, now, now // 3600 * 3600),
            )
            later = "FROM versions WHERE target = ?1 AND at > ?2 AND at < ?3"
            db.execute(f"REPLACE INTO versions SELECT target, kind, name, ?2, value {later} ORDER BY at", ahead)
            db.execute(f"DELETE {later}", ahead)

    def append(self, stream: Stream[Sample], at: float, sample: Sample) -> None:
        body = stream.encode(sample)
        self._file.add_sample(self._target, stream.name, at, body)
        if stream.is_read_often:
            self._newest = dict([*self._newest.items(), (body, sample)][-_KEPT_DECODED:])

    def _decoded(self, stream: Stream[Sample], rows: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, Sample]]:
        """A damaged sample is a gap like any other."""
        for at, body in rows:
            with suppress(zlib.error, ValueError):
                yield at, (stream.is_read_often and self._newest.get(body)) or stream.decode(body)

    def read(
        self, stream: Stream[Sample], since: float, until: float, *, at_most: int | None = None
    ) -> list[tuple[float, Sample]]:
        """Samples in (since, until], oldest first. `at_most` thins them evenly, and keeps the newest."""
        with self._file.read() as db:
            found = f"SELECT rowid FROM samples WHERE {_IN_RANGE} ORDER BY at DESC"
            rowids = [rowid for (rowid,) in db.execute(found, (self._target, stream.name, since, until))]
            stride = max(1, math.ceil(len(rowids) / at_most)) if at_most else 1
            wanted = "SELECT at, body FROM json_each(?) CROSS JOIN samples ON samples.rowid = value ORDER BY key DESC"
            bodies = db.execute(wanted, (json.dumps(rowids[::stride]),)).fetchall() if rowids else []
        return list(self._decoded(stream, bodies))

    def each(self, stream: Stream[Sample], since: float, until: float) -> Iterator[tuple[float, Sample]]:
        """As `read`, but a few at a time, so that the collectors can write meanwhile."""
        with self._file.read() as db:
            found = f"SELECT rowid FROM samples WHERE {_IN_RANGE} ORDER BY at"
            rowids = [rowid for (rowid,) in db.execute(found, (self._target, stream.name, since, until))]
        # A row may have been replaced since, by one with the same rowid.
        wanted = """SELECT at, body FROM samples NOT INDEXED
                    WHERE rowid IN (SELECT value FROM json_each(?)) AND target = ? AND stream = ? ORDER BY at"""
        for first in range(0, len(rowids), _BODIES_AT_ONCE):
            some = json.dumps(rowids[first : first + _BODIES_AT_ONCE])
            with self._file.read() as db:
                rows = db.execute(wanted, (some, self._target, stream.name)).fetchall()
            yield from self._decoded(stream, rows)

    def streams(self) -> list[str]:
        with self._file.read() as db:
            return retention.streams_of(db, self._target)

    def first_time(self, stream: Stream[Any] | None, after: float) -> float | None:
        """Of the stream's next sample, or with None of any stream's."""
        first = "SELECT min(at) FROM samples WHERE target = ?1 AND at > ?2 AND stream = "
        query = f"{first}?3" if stream else f"{STREAMS} SELECT min(({first}name)) FROM streams"
        with self._file.read() as db:
            at: float | None = db.execute(query, (self._target, after, *([stream.name] if stream else []))).fetchone()[
                0
            ]
        return at

    def replace(
        self, stream: Stream[Sample], since: float, until: float, samples: Iterable[tuple[float, Sample]]
    ) -> None:
        rows = [(self._target, stream.name, at, stream.encode(sample)) for at, sample in samples]
        with self._file.write() as db:
            db.execute(f"DELETE FROM samples WHERE {_IN_RANGE}", (self._target, stream.name, since, until))
            db.executemany("INSERT INTO samples VALUES (?, ?, ?, ?)", rows)

    def drop(self, stream: Stream[Any], until: float) -> None:
        retention.drop_samples(self._file, self._target, stream.name, until)

    def latest(self, stream: Stream[Sample], until: float | None = None) -> tuple[float, Sample] | None:
        with self._file.read() as db:
            rows = db.execute(
                "SELECT at, body FROM samples WHERE target = ? AND stream = ? AND at <= ? ORDER BY at DESC LIMIT 1",
                (self._target, stream.name, time.time() if until is None else until),
            ).fetchall()
        return next(self._decoded(stream, rows), None)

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

    def update_versions(self, kind: str, at: float, values: Iterable[tuple[str, str | None]]) -> None:
        """Takes some objects of a kind, with None for one that is gone, and stores those that changed."""
        with self._file.write() as db:
            db.executemany(
                """INSERT OR REPLACE INTO versions SELECT ?1, ?2, ?3, ?4, ?5 WHERE ?5 IS NOT (
                       SELECT value FROM versions WHERE (target, kind, name) = (?1, ?2, ?3) AND at <= ?4
                       ORDER BY at DESC LIMIT 1)""",
                ((self._target, kind, name, at, value) for name, value in values),
            )

    def version_names(self, kind: str, at: float) -> list[str]:
        with self._file.read() as db:
            return [name for name, _ in self._versions(db, kind, at)]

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
            found = f"SELECT at FROM samples WHERE {_IN_RANGE} ORDER BY at"
            return [at for (at,) in db.execute(found, (self._target, stream.name, since, until))]

    def kinds(self, beginning: str) -> list[str]:
        """Of the versions, by hops through the index."""
        found = """WITH RECURSIVE kinds (name) AS (
                       SELECT ?2 UNION ALL
                       SELECT (SELECT min(kind) FROM versions WHERE target = ?1 AND kind > kinds.name)
                       FROM kinds WHERE substr(name, 1, length(?2)) = ?2)
                   SELECT name FROM kinds WHERE name > ?2 AND substr(name, 1, length(?2)) = ?2"""
        with self._file.read() as db:
            return [kind for (kind,) in db.execute(found, (self._target, beginning))]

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
                (at, at - TEXT_TOUCH_SECONDS, self._target, json.dumps(list(keys))),
            )

    def texts(self, keys: Iterable[str]) -> dict[str, str]:
        with self._file.read() as db:
            wanted = (self._target, json.dumps(list(keys)))
            return dict(db.execute(f"SELECT key, text FROM texts WHERE {_TEXTS_WANTED}", wanted))

    def keys_of_texts_with(self, part: str, keys: Iterable[str]) -> set[str]:
        """ASCII letters match in either case."""
        found = f"SELECT key FROM texts WHERE {_TEXTS_WANTED} AND instr(lower(text), lower(?))"
        with self._file.read() as db:
            return {key for (key,) in db.execute(found, (self._target, json.dumps(list(keys)), part))}
