"""Which incidents wait for a diagnosis.

`news_since` is when the oldest alert that no diagnosis has seen began. It stays set until that diagnosis is stored,
so one that a crash interrupts is run again.
"""

from monitor.history.sqlite import SqliteFile

MAX_DEBOUNCES = 5
"""A storm of new alerts cannot delay the diagnosis for more than this many debounce periods."""


class DiagnosisQueue:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file

    def add(self, incident_id: str | int, since: float, now: float, debounce: float = 0) -> None:
        with self._file.write() as db:
            db.execute(
                """UPDATE incidents SET queued_at = coalesce(queued_at, :now),
                       due_at = min(:now + :debounce, coalesce(queued_at, :now) + :longest),
                       news_since = min(coalesce(news_since, :since), :since)
                   WHERE id = :id AND NOT is_closed""",
                {
                    "id": incident_id,
                    "now": now,
                    "debounce": debounce,
                    "longest": MAX_DEBOUNCES * debounce,
                    "since": since,
                },
            )

    def next_due(self) -> dict[str, float]:
        """By target."""
        with self._file.read() as db:
            return dict(
                db.execute("SELECT target, due_at FROM incidents WHERE due_at IS NOT NULL ORDER BY due_at DESC")
            )

    def take(self, target: str, now: float) -> tuple[str, float] | None:
        """The next incident that is due, and when its new alerts began."""
        with self._file.read() as db:
            due = "SELECT id FROM incidents WHERE due_at <= ? AND target = ? ORDER BY priority DESC, due_at LIMIT 1"
            if not (row := db.execute(due, (now, target)).fetchone()):
                return None
        with self._file.write() as db:
            taken = "UPDATE incidents SET due_at = NULL, queued_at = NULL WHERE id = ? RETURNING news_since"
            return str(row[0]), db.execute(taken, row).fetchall()[0][0]

    def finish(self, incident_id: str) -> None:
        """It stays in the queue if an alert has come meanwhile."""
        with self._file.write() as db:
            db.execute("UPDATE incidents SET news_since = NULL WHERE id = ? AND due_at IS NULL", (incident_id,))

    def has(self, incident_id: str) -> bool:
        """It is waiting, or being diagnosed."""
        with self._file.read() as db:
            return bool(
                db.execute("SELECT 1 FROM incidents WHERE id = ? AND news_since IS NOT NULL", (incident_id,)).fetchone()
            )

    def retry_interrupted(self, incident_id: str | None = None) -> None:
        """With no id: all of them, for a new holder of the state folder."""
        with self._file.write() as db:
            db.execute(
                """UPDATE incidents SET due_at = 0
                   WHERE news_since IS NOT NULL AND due_at IS NULL AND NOT is_closed AND id = coalesce(?, id)""",
                (incident_id,),
            )
