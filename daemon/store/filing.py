"""Which incident an alert belongs to, and when that makes it due. All of it runs inside the caller's transaction."""

import sqlite3
from datetime import UTC, datetime

from monitor.alerting.alerts import Alert
from monitor.config import SEVERITY_ORDER
from reports.incident import Incident

JOIN_SECONDS = 300
MAX_DEBOUNCES = 5
"""A storm of new alerts cannot put the diagnosis off for more than this many debounce periods."""
UNMATCHED = "(unmatched)"
"""The target of alerts that match none."""
_UNMATCHED_NOTE = "These alerts match no target, so nothing was diagnosed: give a target a `match` for their labels."
_TAKES_ALERTS = "takes_alerts AND NOT is_closed"
# An incident with no symptom stays open to its alert's companions for as long as one of its alerts fires.
_IS_OPEN = """(i.status NOT IN ('resolved', 'healthy', 'failed') OR i.status <> 'resolved'
              AND EXISTS (SELECT 1 FROM alerts WHERE incident = i.id AND status = 'firing'))"""


def file_alert(db: sqlite3.Connection, target: str, alert: Alert, debounce: float, now: float) -> int:
    number = _take_repeat(db, target, alert, now) or _take_news(db, target, alert, debounce, now)
    if target == UNMATCHED:
        _follow_the_alerts(db, number, now)
    return number


def _follow_the_alerts(db: sqlite3.Connection, number: int, now: float) -> None:
    """With no server to measure, their word is all there is."""
    is_firing = db.execute("SELECT 1 FROM alerts WHERE incident = ? AND status = 'firing'", (number,)).fetchone()
    status, ended = ("unexplained", None) if is_firing else ("resolved", datetime.fromtimestamp(now, UTC).isoformat())
    db.execute(
        """UPDATE incidents SET status = ?1, review_at = 0, record = json_set(record, '$.resolved_at', ?2)
           WHERE id = ?3 AND status <> ?1 AND NOT is_closed""",
        (status, ended, number),
    )


def _take_news(db: sqlite3.Connection, target: str, alert: Alert, debounce: float, now: float) -> int:
    began_at = min(alert.starts_at.timestamp(), now) if alert.has_start else now
    number = _incident_for(db, target, alert, began_at, now) or open_incident(db, target, began_at, now, True)
    status, review_at, is_known = db.execute(
        """SELECT status, review_at, EXISTS (
               SELECT 1 FROM alerts INDEXED BY alerts_by_topic
               WHERE incident = ?1 AND status = 'firing' AND topic = ?2 AND severity >= ?3
                 AND (heard_at > ?4 OR i.status NOT IN ('healthy', 'failed')))
           FROM incidents AS i WHERE id = ?1""",
        (number, alert.topic, SEVERITY_ORDER.index(alert.severity), now - JOIN_SECONDS),
    ).fetchone()
    add_alert(db, number, alert, now)
    if review_at != 0:
        db.execute("UPDATE incidents SET review_at = 0 WHERE id = ?", (number,))
    is_news = status == "queued" or (alert.status == "firing" and (status == "resolved" or not is_known))
    if is_news and target != UNMATCHED:
        queue(db, number, began_at, debounce, now)
    return number


def _take_repeat(db: sqlite3.Connection, target: str, alert: Alert, now: float) -> int | None:
    """The incident that has this alert already, now with its end if it has one."""
    repeat = db.execute(
        """SELECT a.incident, a.status, a.heard_at FROM alerts AS a JOIN incidents AS i ON i.id = a.incident
           WHERE a.fingerprint = ? AND a.starts_at = ? AND i.target = ? AND i.takes_alerts
           ORDER BY a.rowid DESC LIMIT 1""",
        (alert.fingerprint, alert.starts_at.timestamp(), target),
    ).fetchone()
    if not repeat:
        return None
    # Firing after its end, it is a new one if it has no start to go by, or comes too late for a stray copy.
    if (repeat[1], alert.status) == ("resolved", "firing") and (not alert.has_start or now - repeat[2] > JOIN_SECONDS):
        return None
    if alert.status == "resolved":
        # Each of a pair of senders has its own start for the same alert, and only one of them reports the end.
        ends_at = alert.ends_at or alert.starts_at
        db.execute(
            """UPDATE alerts INDEXED BY alerts_by_identity SET status = 'resolved', heard_at = ?,
                   record = json_set(record, '$.status', 'resolved', '$.ends_at', ?)
               WHERE incident = ? AND fingerprint = ? AND status = 'firing' AND starts_at <= ?""",
            (
                now,
                alert.ends_at and alert.ends_at.isoformat(),
                repeat[0],
                alert.fingerprint,
                max(ends_at, alert.starts_at).timestamp(),
            ),
        )
    return int(repeat[0])


def _incident_for(db: sqlite3.Connection, target: str, alert: Alert, began_at: float, now: float) -> int | None:
    """An incident is as old as its first alert's start, so an old warning cannot swallow a new outage."""
    found = db.execute(
        f"""SELECT max(id) FROM incidents WHERE target = :target AND {_TAKES_ALERTS}
               AND began_at BETWEEN :now - :near AND :now + :near
            UNION ALL
            SELECT max(id) FROM incidents WHERE target = :target AND {_TAKES_ALERTS} AND status <> 'resolved'
               AND began_at BETWEEN :began - :near AND :began + :near""",
        {"target": target, "now": now, "began": began_at, "near": JOIN_SECONDS},
    ).fetchall()
    if recent := next((number for (number,) in found if number), None):
        return int(recent)
    (same_name,) = db.execute(
        f"""SELECT max(id) FROM incidents AS i WHERE target = ? AND {_TAKES_ALERTS} AND {_IS_OPEN}
            AND EXISTS (SELECT 1 FROM alerts WHERE name = ? AND incident = i.id)""",
        (target, alert.name),
    ).fetchone()
    return None if same_name is None else int(same_name)


def open_incident(db: sqlite3.Connection, target: str, began_at: float, now: float, takes_alerts: bool) -> int:
    notes = [_UNMATCHED_NOTE] if target == UNMATCHED else []
    record = Incident(id="", target=target, opened_at=datetime.fromtimestamp(int(now), UTC), notes=notes)
    inserted = db.execute(
        "INSERT INTO incidents (target, status, began_at, takes_alerts, record) VALUES (?, 'queued', ?, ?, ?)",
        (target, began_at, takes_alerts, record.model_dump_json()),
    )
    return inserted.lastrowid or 0


def add_alert(db: sqlite3.Connection, number: int, alert: Alert, now: float) -> None:
    identity = (number, alert.fingerprint, alert.starts_at.timestamp(), alert.name, alert.topic)
    state = (SEVERITY_ORDER.index(alert.severity), alert.status, now, alert.model_dump_json())
    db.execute("INSERT INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*identity, *state))


def queue(db: sqlite3.Connection, number: int, news_since: float, debounce: float, now: float) -> None:
    db.execute(
        """UPDATE incidents SET queued_at = coalesce(queued_at, :now),
               due_at = min(:now + :debounce, coalesce(queued_at, :now) + :longest),
               news_since = min(coalesce(news_since, :since), :since),
               status = CASE WHEN status IN ('resolved', 'healthy', 'failed') THEN 'queued' ELSE status END
           WHERE id = :id AND NOT is_closed""",
        {"id": number, "now": now, "debounce": debounce, "longest": MAX_DEBOUNCES * debounce, "since": news_since},
    )
