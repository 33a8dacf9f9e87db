"""Keeps the history going in memory while its file cannot be written.

Temporary tables, which live in memory, take the place of the file's own under the same names.
"""

import logging
import re
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain

from monitor.errors import StoreDamaged, StoreError
from monitor.history.sqlite import BUSY_TIMEOUT_SECONDS, SqliteFile

log = logging.getLogger(__name__)

KEPT_SECONDS = 1200
"""Of samples, while they are in memory: a little more than the longest window."""
MOST_WAITING = 1000
_STREAMS = """WITH RECURSIVE streams (name) AS (
    SELECT '' UNION ALL
    SELECT (SELECT min(stream) FROM {samples} WHERE target = ?1 AND stream > name)
    FROM streams WHERE name IS NOT NULL)"""
"""A target's streams, found by hops through the index, which is not read whole."""
STREAMS = _STREAMS.format(samples="samples")


class FileWithMemoryFallback:
    def __init__(self, file: SqliteFile) -> None:
        self.file = file
        self._in_memory_at_renewal: int | None = None
        self._waiting: deque[tuple[str, str, float, bytes]] = deque()

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        self._catch_up()
        return self.file.read()

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        self._catch_up()
        with self._falling_back(), self.file.write(takes_lock=not self.is_in_memory) as db:
            yield db

    def add_sample(self, target: str, stream: str, at: float, body: bytes) -> None:
        """While another thread has the file, the sample is left for its next use, so that no sampler has to wait."""
        self._waiting.append((target, stream, at, body))
        if len(self._waiting) >= MOST_WAITING or not self.file.is_busy:
            with self._falling_back(), self.file.read() as db:
                self._insert_waiting(db)

    def _catch_up(self) -> None:
        if self._waiting:
            with suppress(StoreError), self._falling_back(), self.file.read() as db:
                if not db.in_transaction:  # It might be rolled back.
                    self._insert_waiting(db)

    def _insert_waiting(self, db: sqlite3.Connection) -> None:
        if rows := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            db.execute(f"INSERT INTO samples VALUES {', '.join(['(?, ?, ?, ?)'] * len(rows))}", list(chain(*rows)))

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        """The write that fails is lost. The next goes to memory."""
        try:
            yield
        except StoreError as error:
            if not isinstance(error, StoreDamaged):
                self._switch_to_memory(error)
            raise

    def close(self) -> None:
        self._catch_up()
        self.file.close()

    @property
    def is_in_memory(self) -> bool:
        """A new file comes with a new connection, which has no temporary tables."""
        return self._in_memory_at_renewal == self.file.renewals

    def _switch_to_memory(self, reason: StoreError) -> None:
        with self.file.read() as db:
            if self.is_in_memory or db.in_transaction:
                return
            since = time.time() - KEPT_SECONDS
            layout = db.execute(
                """SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND type <> 'trigger' ORDER BY type DESC"""
            ).fetchall()
            db.execute("BEGIN")
            with db:
                for (statement,) in layout:
                    db.execute(re.sub(r"^CREATE (TABLE|INDEX) ", r"CREATE \1 temp.", statement))
                db.executemany(
                    f"""INSERT INTO temp.samples {_STREAMS.format(samples="main.samples")}
                        SELECT * FROM main.samples WHERE target = ?1 AND stream IN streams AND at >= ?2""",
                    [(target, since) for (target,) in db.execute("SELECT target FROM main.targets").fetchall()],
                )
                for table in ("versions", "targets"):
                    db.execute(f"INSERT INTO temp.{table} SELECT * FROM main.{table}")
                db.execute("INSERT INTO temp.texts SELECT * FROM main.texts WHERE used_at > ?", (since - 3600,))
            self._in_memory_at_renewal = self.file.renewals
        log.warning("%s History is kept in memory meanwhile.", reason)

    def retry_disk(self) -> None:
        """Moves what is in memory to the file or, while that fails, drops its oldest samples."""
        with self.file.read() as db:
            if not self.is_in_memory:
                return
            db.execute("DELETE FROM temp.samples WHERE at < ?", (time.time() - KEPT_SECONDS,))
            db.execute("PRAGMA busy_timeout = 0")  # The collectors are waiting.
            with suppress(StoreError):
                self._move_to_disk()
                for table in ("samples", "versions", "texts", "targets"):
                    db.execute(f"DROP TABLE temp.{table}")
                self._in_memory_at_renewal = None
                log.info("%s is written again.", self.file.path)
            db.execute(f"PRAGMA busy_timeout = {1000 * BUSY_TIMEOUT_SECONDS}")

    def _move_to_disk(self) -> None:
        with self.file.write() as db:
            db.execute(
                """INSERT INTO main.samples SELECT * FROM temp.samples AS t WHERE NOT EXISTS (
                       SELECT 1 FROM main.samples WHERE (target, stream, at) = (t.target, t.stream, t.at))"""
            )
            for table in ("versions", "texts"):
                db.execute(f"REPLACE INTO main.{table} SELECT * FROM temp.{table} EXCEPT SELECT * FROM main.{table}")
