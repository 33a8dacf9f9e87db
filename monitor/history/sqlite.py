"""A private, versioned SQLite file that threads and processes can share."""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from monitor.errors import BlindSpot, StoreDamaged, StoreError

log = logging.getLogger(__name__)

BUSY_TIMEOUT_SECONDS = 10
IN_MEMORY = Path(":memory:")
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SIDE_FILES = ("-wal", "-shm")

Migration = str | Callable[[sqlite3.Connection], None]
"""SQL, or a function. A function makes its own transactions, and is run again if it was cut off."""


class SqliteFile:
    def __init__(
        self, path: Path, migrations: Sequence[Migration], *, durable: bool, on_renewal: "Renewal | None" = None
    ) -> None:
        """The format version is the number of migrations applied. `durable` syncs every commit to disk.

        `on_renewal` is for the holder of the folder's lock alone: a damaged file is then replaced by a new one.
        """
        self.path, self._migrations, self._is_durable, self._on_renewal = path, migrations, durable, on_renewal
        self._turn, self._depth, self._is_damaged, self._is_set_aside = threading.RLock(), 0, False, False
        self.renewals = 0
        self.refused_at = -math.inf
        """When a write last failed, by the monotonic clock."""
        try:
            self._open()
        except StoreDamaged:
            if not on_renewal:
                raise
            self._renew_if_damaged()

    def _open(self) -> None:
        with self._errors():
            if self.path != IN_MEMORY and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
            self._db = sqlite3.connect(self.path, BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
            if self._version() == 0:
                self._db.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute(f"PRAGMA synchronous = {'FULL' if self._is_durable else 'NORMAL'}")
            self._db.execute("PRAGMA journal_size_limit = 4194304")
            self._db.execute("PRAGMA cache_size = -512")
            self._db.execute("PRAGMA temp_store = MEMORY")
            if self._version() != len(self._migrations):
                self._migrate()

    def _version(self) -> int:
        version = int(self._db.execute("PRAGMA user_version").fetchone()[0])
        if version > len(self._migrations):
            raise StoreError(
                f"{self.path} was written by a newer pgmedic (format {version}; this one reads up to "
                f"{len(self._migrations)}): upgrade, or use another state folder."
            )
        return version

    def _migrate(self) -> None:
        while (version := self._version()) < len(self._migrations):
            if callable(step := self._migrations[version]):
                step(self._db)
            self._db.execute("BEGIN IMMEDIATE")
            with self._db as db:
                if self._version() != version:  # Another process was quicker.
                    continue
                done = version + callable(step)
                scripts = list(takewhile(lambda one: isinstance(one, str), self._migrations[done:]))
                for statement in (statement for script in scripts for statement in str(script).split(";")):
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {done + len(scripts)}")

    def _renew_if_damaged(self) -> None:
        """If that fails half-way, as on a full disk, it is finished before any other use."""
        if not self._is_damaged or not self._on_renewal or self._depth:
            return
        self._depth += 1
        try:
            if not self._is_set_aside:
                self._set_aside()
            self._db.close()
            self._open()
            self._on_renewal(self)
        finally:
            self._depth -= 1
        self._is_damaged = self._is_set_aside = False
        self.renewals += 1

    def _set_aside(self) -> None:
        aside = self.path.with_name(f"{self.path.name}.damaged-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
        with self._errors():
            # Before it is closed: SQLite then sees that it has moved, and does not write its log back into it.
            for suffix in (*_SIDE_FILES, ""):
                if (part := Path(f"{self.path}{suffix}")).exists():
                    part.rename(f"{aside}{suffix}")
        self._is_set_aside = True
        log.error("%s is damaged. It was renamed to %s, and a new one was created.", self.path, aside.name)

    def verify(self) -> None:
        """Reads every page."""
        with self.read() as db:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise self._damage()

    @property
    def is_busy(self) -> bool:
        """Another thread is using it."""
        if is_free := self._turn.acquire(blocking=False):
            self._turn.release()
        return not is_free

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        with self._turn:
            self._renew_if_damaged()
            self._depth += 1
            try:
                with self._errors():
                    yield self._db
            finally:
                self._depth -= 1
                self._renew_if_damaged()

    @contextmanager
    def write(self, *, takes_lock: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction. A nested call joins the outer one."""
        try:
            with self.read() as db:
                if db.in_transaction:
                    yield db
                    return
                db.execute("BEGIN IMMEDIATE" if takes_lock else "BEGIN")
                with db:
                    yield db
        except StoreError as error:
            if not isinstance(error, StoreDamaged):
                self.refused_at = time.monotonic()
            raise

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                raise self._damage() from error
            reason = error.strerror if isinstance(error, OSError) else error
            raise StoreError(
                f"Cannot use {self.path} ({reason}): give this user a writable state folder with free space."
            ) from error

    def _damage(self) -> StoreDamaged:
        self._is_damaged = True
        fix = (
            "try again, with a new one" if self._on_renewal else "start the service, or diagnose, to have it set aside"
        )
        return StoreDamaged(f"{self.path} is damaged: {fix}.")

    def close(self) -> None:
        with self._turn:
            self._db.close()


Renewal = Callable[[SqliteFile], None]


def damaged_files_in(folder: Path) -> list[BlindSpot]:
    return [
        BlindSpot(f"What {file.name.partition('.damaged')[0]} held is missing, as it was damaged", f"move {file} away.")
        for file in sorted(folder.glob("*.db.damaged-*Z"))
    ]
