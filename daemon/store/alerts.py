"""The alerts of each incident."""

import json
from collections.abc import Collection
from typing import NamedTuple

from monitor.alerting.alerts import OWN_LABEL, Alert
from monitor.config import SEVERITY_ORDER
from monitor.history.sqlite import SqliteFile

SAMPLED_ALERTS = 100

_ALL = "SELECT record FROM alerts WHERE incident = ?1 ORDER BY rowid"
_SAMPLE = f"""
    SELECT record FROM alerts WHERE rowid IN (
        SELECT * FROM (SELECT rowid FROM alerts WHERE incident = ?1 ORDER BY rowid LIMIT {SAMPLED_ALERTS})
        UNION ALL
        SELECT * FROM (SELECT max(rowid) FROM alerts WHERE incident = ?1 GROUP BY name, status, severity
                       ORDER BY status, severity DESC, 1 DESC LIMIT {SAMPLED_ALERTS}))
    ORDER BY rowid"""


class StoredAlert(NamedTuple):
    incident: int
    status: str
    heard_at: float
    incident_status: str


class Alerts:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file

    def add(self, incident: int, alert: Alert, now: float) -> None:
        identity = (incident, alert.fingerprint, alert.starts_at.timestamp(), alert.name, alert.topic)
        state = (SEVERITY_ORDER.index(alert.severity), alert.status, now, alert.model_dump_json())
        with self._file.write() as db:
            db.execute("INSERT INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*identity, *state))

    def find(self, target: str, alert: Alert) -> StoredAlert | None:
        """The same alert, as it was last stored."""
        with self._file.read() as db:
            row = db.execute(
                """SELECT a.incident, a.status, a.heard_at, i.status FROM alerts AS a
                   JOIN incidents AS i ON i.id = a.incident
                   WHERE a.fingerprint = ? AND a.starts_at = ? AND i.target = ? AND i.takes_alerts
                   ORDER BY a.rowid DESC LIMIT 1""",
                (alert.fingerprint, alert.starts_at.timestamp(), target),
            ).fetchone()
        return StoredAlert(*row) if row else None

    def resolve(self, incident: int, alert: Alert, now: float) -> int:
        """Each of a pair of senders has its own start for one alert, and only one reports the end. Returns how many."""
        latest_start = max(alert.ends_at or alert.starts_at, alert.starts_at).timestamp()
        with self._file.write() as db:
            return db.execute(
                """UPDATE alerts INDEXED BY alerts_by_identity SET status = 'resolved', heard_at = ?,
                       record = json_set(record, '$.status', 'resolved', '$.ends_at', ?)
                   WHERE incident = ? AND fingerprint = ? AND status = 'firing' AND starts_at <= ?""",
                (now, alert.ends_at and alert.ends_at.isoformat(), incident, alert.fingerprint, latest_start),
            ).rowcount

    def has_like(self, incident: int, alert: Alert, heard_since: float) -> bool:
        """A firing one of the same name and object, and at least as severe."""
        found = """SELECT 1 FROM alerts INDEXED BY alerts_by_topic
                   WHERE incident = ? AND status = 'firing' AND topic = ? AND severity >= ? AND heard_at > ?"""
        with self._file.read() as db:
            like = (incident, alert.topic, SEVERITY_ORDER.index(alert.severity), heard_since)
            return bool(db.execute(found, like).fetchone())

    def any_firing(self, incident: int) -> bool:
        with self._file.read() as db:
            return bool(
                db.execute("SELECT 1 FROM alerts WHERE incident = ? AND status = 'firing'", (incident,)).fetchone()
            )

    def count(self, incident: int) -> int:
        with self._file.read() as db:
            return int(db.execute("SELECT count(*) FROM alerts WHERE incident = ?", (incident,)).fetchone()[0])

    def of(self, incident: int, *, is_sampled: bool) -> list[Alert]:
        """A sample has the first alerts, and the newest of each name, status and severity."""
        return self._read(_SAMPLE if is_sampled else _ALL, incident)

    def one_per_topic(self, incident: int) -> list[Alert]:
        first = "SELECT min(rowid) FROM alerts WHERE incident = ? GROUP BY topic"
        return self._read(f"SELECT record FROM alerts WHERE rowid IN ({first}) ORDER BY rowid", incident)

    def own_firing(self, target: str) -> list[Alert]:
        found = f"""SELECT a.record FROM alerts AS a JOIN incidents AS i ON i.id = a.incident
                    WHERE i.target = ? AND i.takes_alerts AND a.status = 'firing'
                      AND instr(a.record, '"{OWN_LABEL}"')"""
        return [alert for alert in self._read(found, target) if alert.is_own]

    def move(self, source: int, destination: int, topics: Collection[str]) -> list[tuple[str, str]]:
        """Returns the name and status of each."""
        with self._file.write() as db:
            return db.execute(
                """UPDATE alerts SET incident = ? WHERE incident = ? AND topic IN (SELECT value FROM json_each(?))
                   RETURNING name, status""",
                (destination, source, json.dumps(list(topics))),
            ).fetchall()

    def _read(self, query: str, parameter: int | str) -> list[Alert]:
        with self._file.read() as db:
            rows = db.execute(query, (parameter,)).fetchall()
        return [Alert.model_validate_json(record) for (record,) in rows]
