"""Format 1 to 2 of incidents.db: rebuilds each incident's events from its record, its alerts and the journal.

It works on the stored JSON, since today's types may no longer fit it.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_TABLES = (
    "ALTER TABLE incidents ADD COLUMN alert_name TEXT",
    "ALTER TABLE incidents ADD COLUMN opened_at REAL NOT NULL DEFAULT 0",
    "ALTER TABLE incidents ADD COLUMN priority INTEGER NOT NULL DEFAULT 0",
    "DROP INDEX incidents_by_start",
    "CREATE INDEX incidents_by_alert ON incidents (target, alert_name) WHERE alert_name IS NOT NULL",
    """CREATE TABLE events (
        incident INTEGER NOT NULL REFERENCES incidents, at REAL NOT NULL, is_alert INTEGER NOT NULL,
        record TEXT NOT NULL)""",
    "CREATE INDEX events_by_incident ON events (incident, is_alert)",
    "CREATE TABLE merged (id INTEGER PRIMARY KEY, incident INTEGER NOT NULL REFERENCES incidents)",
)
_WERE_OTHER = (
    "slow_function", "inefficient_index", "wasted_space", "lock_contention", "sync_replication_wait",
    "connection_churn", "manual_checkpoints", "sequence_out_of_sync", "edited_value", "lost_rows", "format_drift",
    "wrong_expression",
)  # fmt: skip
# A cause that was rejected as `other` stays rejected under the kind that it has now.
_CARRY_REJECTIONS = """
    INSERT OR IGNORE INTO causes SELECT target, ? || substr(signature, length('other') + 1), incident, rejection
    FROM causes WHERE signature LIKE 'other %' AND rejection IS NOT NULL"""
_FROM_JOURNAL = {"approved": "approval", "undo asked": "undo"}
_OUTCOMES = ("verified", "unchanged", "undone", "unmeasurable", "refused", "failed")

_Json = dict[str, Any]
_Dated = tuple[float, _Json]


def add_events(db: sqlite3.Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    with db:
        if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'events'").fetchone():
            return
        for statement in _TABLES:
            db.execute(statement)
        for (number,) in db.execute("SELECT id FROM incidents").fetchall():
            with suppress(ValueError, KeyError, TypeError):  # A damaged record is reported when it is read.
                _migrate(db, number)
        db.executemany(_CARRY_REJECTIONS, [(kind,) for kind in _WERE_OTHER])


def _migrate(db: sqlite3.Connection, number: int) -> None:
    status, stored = db.execute("SELECT status, record FROM incidents WHERE id = ?", (number,)).fetchone()
    record = json.loads(stored)
    opened_at = _seconds(record["opened_at"])
    alerts = db.execute(
        """SELECT name, count(*), min(iif(status = 'firing', heard_at, max(starts_at, ?))), sum(status = 'resolved'),
                  max(heard_at) FROM alerts WHERE incident = ? GROUP BY name ORDER BY min(rowid)""",
        (opened_at, number),
    ).fetchall()
    journal = db.execute("SELECT at, cause, fix, event, detail FROM journal WHERE incident = ?", (number,)).fetchall()
    events = [
        *_alert_events(alerts),
        *_diagnosis_events(record, status, min((row[0] for row in journal), default=None)),
        *(event for cause in record["causes"] for event in _cause_events(cause, record, journal)),
        *(
            (_seconds(one["at"]), {"type": one["verb"], "by": one["by"], "text": one["text"] or None})
            for one in record["handling"]
        ),
    ]
    events.sort(key=lambda event: event[0])
    if status in ("queued", "diagnosing") and record["diagnosed_at"]:
        events.append((events[-1][0], {"type": "requeue"}))
    if status == "diagnosing":
        events.append((events[-1][0] if events else opened_at, {"type": "diagnosis_start"}))
    for at, fields in events:
        event = json.dumps({"at": datetime.fromtimestamp(at, UTC).isoformat()} | fields)
        db.execute("INSERT INTO events VALUES (?, ?, ?, ?)", (number, at, fields["type"] == "alert", event))
    for cause in record["causes"]:  # Format 1 did not say which cause explains which symptom.
        cause["symptoms"] = (record["description"] or {}).get("symptoms", [])
        for fix in filter(None, (cause["fix"], *cause["other_fixes"])):
            fix["is_undone_on_request"] = (fix["result"] or "").startswith("It was undone by ")
    db.execute(
        """UPDATE incidents SET record = ?, opened_at = ?, alert_name = iif(takes_alerts, ?, NULL),
               news_since = coalesce(news_since, iif(status IN ('queued', 'diagnosing'), began_at, NULL))
           WHERE id = ?""",
        (json.dumps(record), opened_at, alerts[0][0] if alerts and not record["causes"] else None, number),
    )


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def _title(cause: _Json) -> str:
    return cause["headline"] or f"Suspected: {cause['object']}"


def _alert_events(alerts: list[tuple[str, int, float, int, float]]) -> Iterator[_Dated]:
    for name, count, first_at, resolved, last_at in alerts:
        yield min(first_at, last_at), {"type": "alert", "title": name, "outcome": "firing", "count": count}
        if resolved:
            yield last_at, {"type": "alert", "title": name, "outcome": "resolved", "count": resolved}


def _diagnosis_events(record: _Json, status: str, first_action_at: float | None) -> Iterator[_Dated]:
    diagnosed_at = _seconds(record["diagnosed_at"] or record["opened_at"])
    for cause in record["causes"]:
        found = {"cause": cause["number"], "title": _title(cause), "outcome": cause["certainty"]}
        yield min(diagnosed_at, first_action_at or diagnosed_at), {"type": "finding", **found}
    if status in ("diagnosed", "healthy", "unexplained", "failed"):
        yield diagnosed_at, {"type": "diagnosis", "outcome": status}
    elif record["diagnosed_at"]:
        yield diagnosed_at, {"type": "diagnosis", "outcome": "diagnosed" if record["causes"] else "unexplained"}
    closed_at = [one["at"] for one in record["handling"] if one["verb"] == "close"]
    if status == "resolved" and record["resolved_at"] not in closed_at:
        yield _seconds(record["resolved_at"] or record["opened_at"]), {"type": "end"}


def _cause_events(cause: _Json, record: _Json, journal: list[tuple[float, int, str, str, str]]) -> Iterator[_Dated]:
    number, fixes = cause["number"], {fix["id"]: fix for fix in (cause["fix"], *cause["other_fixes"]) if fix}
    last_at = rejected_at = _seconds(record["diagnosed_at"] or record["opened_at"])
    is_fixed, running = False, dict[str, _Json]()
    for at, _, fix_id, step, detail in (row for row in journal if row[1] == number):
        fix = fixes.get(fix_id, {"title": f"run fix {fix_id}", "is_follow_up": False})
        about = {"cause": number, "fix": fix_id, "title": fix["title"], "is_follow_up": fix["is_follow_up"] or None}
        last_at, rejected_at = max(at, last_at), at if step == "rejected" else rejected_at
        if step in _FROM_JOURNAL or (step == "undoing" and fix_id not in running):
            running[fix_id] = about
            yield (
                at,
                {
                    "type": _FROM_JOURNAL.get(step, "undo"),
                    "by": detail if step in _FROM_JOURNAL else "pgmedic",
                    **about,
                },
            )
        elif step in _OUTCOMES or (step == "undo refused" and fix.get("outcome") != "applying"):
            running.pop(fix_id, None)
            is_fixed = is_fixed if about["is_follow_up"] or step not in ("verified", "undone") else step == "verified"
            yield at, {"type": "result", "outcome": step.removeprefix("undo "), "text": detail or None, **about}
    for fix_id, about in running.items():  # An undo that was cut off before it began.
        if not (fix := fixes.get(fix_id)) or not (fix["outcome"] == "applying" or fix["undoing"]):
            yield last_at, {"type": "result", "outcome": "refused", **about}
    if cause["is_healed"] and not is_fixed:
        yield (
            max(last_at, _seconds(record["resolved_at"] or record["opened_at"])),
            {"type": "cause_end", "cause": number},
        )
    elif is_fixed and not cause["is_healed"]:
        yield last_at, {"type": "finding", "cause": number, "title": _title(cause), "outcome": cause["certainty"]}
    if cause["rejection"]:
        reason, _, by = cause["rejection"].removesuffix(")").rpartition(" (")
        if by.endswith(")"):  # As in "ann (HTTP client 10.0.0.1)".
            reason, _, name = reason.rpartition(" (")
            by = f"{name} ({by}"
        yield rejected_at, {"type": "rejection", "cause": number, "by": by, "text": reason}
