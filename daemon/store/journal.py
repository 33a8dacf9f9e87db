"""The audit trail of fixes, and the switch that pauses them."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from monitor.history.sqlite import SqliteFile


@dataclass(frozen=True)
class Entry:
    at: datetime
    incident: str | None
    """None for a pause or its end."""
    cause: int | None
    fix: str | None
    event: str
    detail: str


class Journal:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file

    def add(self, incident_id: str | None, cause: int | None, fix_id: str | None, event: str, detail: str = "") -> None:
        with self._file.write() as db:
            entry = (time.time(), incident_id, cause, fix_id, event, detail)
            db.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)", entry)

    def entries(self, incident_id: str | None = None, limit: int = -1) -> list[Entry]:
        """The newest that many, in their order."""
        newest = "SELECT * FROM journal WHERE ?1 IS NULL OR incident = ?1 ORDER BY rowid DESC LIMIT ?2"
        with self._file.read() as db:
            rows = db.execute(newest, (incident_id, limit)).fetchall()
        return [
            Entry(datetime.fromtimestamp(at, UTC), incident and str(incident), *rest)
            for at, incident, *rest in reversed(rows)
        ]

    def pause(self, by: str, reason: str | None = None) -> None:
        self.add(None, None, None, "paused", f"{by} ({reason})" if reason else by)

    def resume(self, by: str) -> None:
        self.add(None, None, None, "resumed", by)

    def paused_by(self) -> str | None:
        last = "SELECT event, detail FROM journal WHERE incident IS NULL ORDER BY rowid DESC LIMIT 1"
        with self._file.read() as db:
            event, detail = db.execute(last).fetchone() or (None, None)
        return str(detail) if event == "paused" else None
