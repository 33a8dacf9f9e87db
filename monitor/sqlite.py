"""A private, versioned SQLite file that threads and processes can share."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from monitor.errors import StoreError

BUSY_TIMEOUT_SECONDS = 10


class SqliteFile:
    def __init__(self, path: Path, migrations: Sequence[str], *, durable: bool) -> None:
        """The format version is the number of migrations applied. `durable` syncs every commit to disk."""
        self.path = path
        self._turn = threading.RLock()
        with self._errors():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._db = sqlite3.connect(path, BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
            if self._version() == 0:
                self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._db.execute("PRAGMA journal_size_limit = 4194304")
            if self._version() != len(migrations):
                self._migrate(migrations)

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _migrate(self, migrations: Sequence[str]) -> None:
        with self.write() as db:
            if self._version() > len(migrations):
                raise StoreError(f"{self.path} was written by a newer pgmedic: upgrade, or use another state folder.")
            for migration in migrations[self._version() :]:
                for statement in migration.split(";"):
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {len(migrations)}")

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._errors():
            yield self._db

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """One transaction. A nested call joins the outer one."""
        with self.read() as db:
            if db.in_transaction:
                yield db
                return
            db.execute("BEGIN IMMEDIATE")
            with db:
                yield db

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise StoreError(
                f"Cannot use {self.path} ({reason}): give this user a writable state folder with free space."
            ) from error

    def close(self) -> None:
        with self._turn:
            self._db.close()
