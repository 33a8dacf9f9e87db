"""The mutes that people have set."""

import sqlite3
import time
from datetime import datetime

from daemon.silences.selectors import Selector
from monitor.errors import NotFound
from monitor.history.sqlite import SqliteFile


class Mute(Selector):
    id: int = 0
    by: str
    until: datetime

    @property
    def sentence(self) -> str:
        why = f" ({self.reason})" if self.reason else ""
        return f"Mute {self.id}: {self.scope}, until {self.until:%Y-%m-%d %H:%M:%S} UTC, by {self.by}{why}."


class Mutes:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file

    def add(self, mute: Mute) -> Mute:
        with self._file.write() as db:
            db.execute("DELETE FROM mutes WHERE until < ?", (time.time(),))
            entry = (mute.until.timestamp(), mute.model_dump_json())
            number = db.execute("INSERT INTO mutes (until, record) VALUES (?, ?)", entry).lastrowid
            review_open_incidents(db)
        return mute.model_copy(update={"id": number})

    def lift(self, number: int) -> None:
        with self._file.write() as db:
            if not db.execute("DELETE FROM mutes WHERE id = ? AND until > ?", (number, time.time())).rowcount:
                raise NotFound(f"No mute {number} is in force: see those that are with --list.")
            review_open_incidents(db)

    def in_force(self, now: datetime) -> list[Mute]:
        with self._file.read() as db:
            rows = db.execute("SELECT id, record FROM mutes WHERE until > ?", (now.timestamp(),)).fetchall()
        return [Mute.model_validate_json(record).model_copy(update={"id": number}) for number, record in rows]


def review_open_incidents(db: sqlite3.Connection) -> None:
    """Makes the service check again whom to notify of them."""
    open_ones = "takes_alerts AND status IN ('diagnosed', 'unexplained', 'fixing', 'failed')"
    db.execute(f"UPDATE incidents SET review_at = 0 WHERE {open_ones}")
