"""Incidents and their alerts, in one file with the journal and the requests. Every commit is synced to disk."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from daemon.silences.mutes import Mutes
from daemon.store import filing
from daemon.store.journal import Journal
from daemon.store.report_files import ReportFiles
from daemon.store.schema import MIGRATIONS
from monitor.alerting.alerts import OWN_LABEL, Alert
from monitor.errors import NotFound, StoreDamaged
from monitor.history.sqlite import IN_MEMORY, SqliteFile
from reports.incident import Handling, Incident, Precedent, Status
from webhook.backend import Filter

SAMPLED_ALERTS = 100
FOLLOWED_DIAGNOSES = 20
"""Of those that a command asked for, which nothing else ever closes."""
IDS_SKIPPED = 100
"""After damage, for incidents that had no report yet."""
FIRST_ID_IN_MEMORY = 9_000_001

_ALERTS = "SELECT record FROM alerts WHERE incident = ?1 ORDER BY rowid"
_SAMPLE_OF_ALERTS = f"""
    SELECT record FROM alerts WHERE rowid IN (
        SELECT * FROM (SELECT rowid FROM alerts WHERE incident = ?1 ORDER BY rowid LIMIT {SAMPLED_ALERTS})
        UNION ALL
        SELECT * FROM (SELECT max(rowid) FROM alerts WHERE incident = ?1 GROUP BY name, status, severity
                       ORDER BY status, severity DESC, 1 DESC LIMIT {SAMPLED_ALERTS}))
    ORDER BY rowid"""


class IncidentStore:
    def __init__(self, state_dir: Path | None, *, holds_lock: bool = False) -> None:
        """With no folder, it is in memory."""
        self._reports = ReportFiles(state_dir) if state_dir else None
        path = state_dir / "incidents.db" if state_dir else IN_MEMORY
        self.file = SqliteFile(path, MIGRATIONS, durable=True, on_renewal=self._begin_anew if holds_lock else None)
        self.journal, self.mutes = Journal(self.file), Mutes(self.file)
        if state_dir is None:
            _number_from(self.file, FIRST_ID_IN_MEMORY)
        elif holds_lock:
            with suppress(StoreDamaged):  # It has then been begun anew.
                self._notice_loss(state_dir)

    def _notice_loss(self, state_dir: Path) -> None:
        """An emptied file is sound to SQLite. What lies beside it shows that it once had incidents."""
        assert self._reports is not None
        with self.file.read() as db:
            is_new = not db.execute("SELECT 1 FROM sqlite_sequence WHERE name = 'incidents'").fetchone()
        if is_new and (self._reports.highest_id() or any(state_dir.glob("incidents.db.damaged-*"))):
            self._begin_anew(self.file)

    def _begin_anew(self, file: SqliteFile) -> None:
        """An old report's command must not reach a new incident. Pauses, rejections and cool-downs are all lost."""
        assert self._reports is not None
        with file.write():
            _number_from(file, self._reports.highest_id() + IDS_SKIPPED)
            Journal(file).pause("pgmedic", "its record of earlier fixes was damaged")

    def receive(self, alerts: Sequence[tuple[str, Alert]], debounce: float, now: float | None = None) -> list[str]:
        """Files each target's alert with its incident, all in one commit."""
        now = time.time() if now is None else now
        with self.file.write() as db:
            ids = [filing.file_alert(db, target, alert, debounce, now) for target, alert in alerts]
        return [str(number) for number in dict.fromkeys(ids)]

    def queue_again(self, incident_id: str, since: float) -> None:
        with self.file.write() as db:
            filing.queue(db, int(incident_id), since, 0, time.time())

    def open_alone(self, target: str, alerts: Sequence[Alert], user_report: str | None) -> str:
        """For a diagnosis that somebody asked for. No later alert joins it, and nobody is notified."""
        now = time.time()
        with self.file.write() as db:
            number = filing.open_incident(db, target, now, now, takes_alerts=False)
            for alert in alerts:
                filing.add_alert(db, number, alert, now)
            with self.edit(str(number)) as incident:
                incident.user_report = user_report
        return str(number)

    def next_due(self) -> dict[str, float]:
        """By target."""
        with self.file.read() as db:
            queued = "SELECT target, due_at FROM incidents WHERE due_at IS NOT NULL ORDER BY due_at DESC"
            return dict(db.execute(queued))

    def follow_clock(self, step: float) -> None:
        """Whatever was due soon still is."""
        with self.file.write() as db:
            db.execute("UPDATE incidents SET due_at = 1, queued_at = queued_at + ?1 WHERE due_at > 1", (step,))
            db.execute("UPDATE incidents SET review_at = 0 WHERE review_at > 0")
            db.execute("UPDATE notices SET due_at = 0, made_at = made_at + ? WHERE due_at IS NOT NULL", (step,))

    def take_due(self, target: str, now: float) -> tuple[str, float] | None:
        """The incident whose turn it is, and when its news began."""
        with self.file.read() as db:
            due = "SELECT id FROM incidents WHERE due_at <= ? AND target = ? ORDER BY due_at LIMIT 1"
            if not (row := db.execute(due, (now, target)).fetchone()):
                return None
        with self.file.write() as db:
            (news_since,) = db.execute("SELECT news_since FROM incidents WHERE id = ?", row).fetchone()
            db.execute(
                """UPDATE incidents SET due_at = NULL, queued_at = NULL, news_since = NULL,
                       status = CASE status WHEN 'fixing' THEN status ELSE 'diagnosing' END WHERE id = ?""",
                row,
            )
        return str(row[0]), news_since

    def drop_seen_news(self, incident_id: str, taken_at: float, names: Sequence[str], seen_at: float) -> None:
        """Takes back its next turn, if each alert since its last has one of these names and began by `seen_at`."""
        with self.file.write() as db:
            db.execute(
                """UPDATE incidents SET due_at = NULL, queued_at = NULL, news_since = NULL
                   WHERE id = ?1 AND due_at IS NOT NULL AND NOT EXISTS (
                       SELECT 1 FROM alerts WHERE incident = ?1 AND heard_at >= ?2
                       AND (name NOT IN (SELECT value FROM json_each(?3)) OR starts_at > ?4))""",
                (int(incident_id), taken_at, json.dumps(names), seen_at),
            )

    def requeue_interrupted(self) -> None:
        """For a new holder of the folder: whatever is being diagnosed was cut off."""
        with self.file.write() as db:
            db.execute(
                """UPDATE incidents SET status = 'queued', due_at = 0, news_since = began_at
                   WHERE status IN ('queued', 'diagnosing') AND due_at IS NULL"""
            )

    def is_due(self, incident_id: str) -> bool:
        with self.file.read() as db:
            return bool(db.execute("SELECT due_at FROM incidents WHERE id = ?", (incident_id,)).fetchone()[0])

    def is_pending(self, incident_id: str) -> bool:
        """It is yet to be diagnosed, or somebody is yet to be told."""
        with self.file.read() as db:
            found = """SELECT 1 FROM incidents WHERE id = ?1 AND (due_at IS NOT NULL OR review_at = 0)
                       UNION ALL SELECT 1 FROM notices WHERE incident = ?1 AND due_at IS NOT NULL"""
            return bool(db.execute(found, (incident_id,)).fetchone())

    def get(self, incident_id: str) -> Incident:
        return self._load(incident_id, _ALERTS)

    def peek(self, incident_id: str) -> Incident:
        """Of a storm's alerts it has only the first, and the newest of each name, status and severity."""
        return self._load(incident_id, _SAMPLE_OF_ALERTS)

    def _load(self, incident_id: str, of_alerts: str) -> Incident:
        with self.file.read() as db:
            row = db.execute("SELECT id, status, record FROM incidents WHERE id = ?", (incident_id,)).fetchone()
            if row is None:
                raise NotFound(
                    f"There is no incident {incident_id} in {self.file.path.parent}: list them for their ids."
                )
            alerts = db.execute(of_alerts, row[:1]).fetchall()
            (count,) = db.execute("SELECT count(*) FROM alerts WHERE incident = ?", row[:1]).fetchone()
        try:
            incident = Incident.model_validate_json(row[2])
            incident.alerts = [Alert.model_validate_json(record) for (record,) in alerts]
        except ValidationError:
            raise StoreDamaged(f"The record of incident {row[0]} is damaged: read its saved report instead.") from None
        incident.id, incident.status, incident.alert_count = str(row[0]), row[1], count
        return incident

    @contextmanager
    def edit(self, incident_id: str) -> Iterator[Incident]:
        """Reads, changes and writes in one transaction, which holds up the webhook: do nothing slow inside."""
        with self.file.write() as db:
            incident = self.peek(incident_id)
            yield incident
            if incident.closed and not incident.is_being_fixed:
                incident.status, incident.resolved_at = "resolved", incident.resolved_at or incident.closed.at
            db.execute(
                """UPDATE incidents SET status = ?1, record = ?2, is_closed = ?3, due_at = iif(?3, NULL, due_at),
                       review_at = iif(takes_alerts, 0, NULL) WHERE id = ?4""",
                (incident.status, incident.model_dump_json(exclude={"alerts"}), bool(incident.closed), incident.id),
            )
            db.executemany(
                "INSERT INTO causes VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET rejection = coalesce(excluded.rejection, rejection)",
                [(incident.target, cause.signature, incident.id, cause.rejection) for cause in incident.causes],
            )

    def handle(self, incident_id: str, handling: Handling) -> Incident:
        with self.edit(incident_id) as incident:
            incident.take(handling)
        self.save_report(incident)
        return self.get(incident_id)

    def newest(
        self, limit: int, before: str | None = None, only: Filter | None = None, *, peeks: bool = False
    ) -> list[Incident]:
        only = only or Filter()
        page = """SELECT id FROM incidents AS i
                  WHERE (?1 IS NULL OR id < CAST(?1 AS INTEGER)) AND (?3 = '' OR target = ?3)
                    AND (?4 = '' OR instr(?4, status))
                    AND (?5 = '' OR EXISTS (SELECT 1 FROM causes WHERE incident = i.id AND instr(lower(signature), ?5))
                                 OR EXISTS (SELECT 1 FROM alerts WHERE incident = i.id AND instr(lower(name), ?5)))
                  ORDER BY id DESC LIMIT ?2"""
        words = only.search.strip().encode().lower().decode()  # SQLite lowers ASCII alone.
        return self._incidents(
            page, (before, limit, only.target, " ".join(only.statuses), words), _SAMPLE_OF_ALERTS if peeks else _ALERTS
        )

    def targets(self) -> list[str]:
        with self.file.read() as db:
            return [target for (target,) in db.execute("SELECT DISTINCT target FROM incidents ORDER BY 1")]

    def with_status(self, target: str, *statuses: Status) -> list[Incident]:
        found = f"""SELECT id FROM (
                        SELECT id, takes_alerts, row_number() OVER (PARTITION BY takes_alerts ORDER BY id DESC) AS place
                        FROM incidents INDEXED BY incidents_by_status
                        WHERE target = ? AND status IN ({", ".join("?" * len(statuses))}))
                    WHERE takes_alerts OR place <= {FOLLOWED_DIAGNOSES} ORDER BY id"""
        return self._incidents(found, (target, *statuses))

    def open_with_cause(self, target: str, signature: str) -> list[Incident]:
        found = """SELECT i.id FROM causes AS c JOIN incidents AS i ON i.id = c.incident
                   WHERE c.target = ? AND c.signature = ? AND i.status <> 'resolved'"""
        return self._incidents(found, (target, signature))

    def with_fixes_since(self, target: str, since: float) -> list[Incident]:
        fixed = "SELECT id FROM incidents WHERE target = ? AND id IN (SELECT incident FROM journal WHERE at > ?)"
        return self._incidents(fixed, (target, since))

    def _incidents(
        self, query: str, parameters: tuple[object, ...], of_alerts: str = _SAMPLE_OF_ALERTS
    ) -> list[Incident]:
        """One that is damaged, or was pruned meanwhile, does not hide the rest."""
        with self.file.read() as db:
            ids = db.execute(query, parameters).fetchall()
        found = []
        for (number,) in ids:
            with suppress(StoreDamaged, NotFound):
                found.append(self._load(str(number), of_alerts))
        return found

    def own_firing_alerts(self, target: str) -> list[Alert]:
        with self.file.read() as db:
            rows = db.execute(
                f"""SELECT a.record FROM alerts AS a JOIN incidents AS i ON i.id = a.incident
                    WHERE i.target = ? AND i.takes_alerts AND a.status = 'firing'
                      AND instr(a.record, '"{OWN_LABEL}"')""",
                (target,),
            ).fetchall()
        return [alert for (record,) in rows if (alert := Alert.model_validate_json(record)).is_own]

    def incident_of(self, target: str, alert: Alert) -> Incident | None:
        filed = """SELECT i.id FROM alerts AS a JOIN incidents AS i ON i.id = a.incident
                   WHERE a.fingerprint = ? AND a.starts_at = ? AND i.target = ? AND i.takes_alerts"""
        return next(iter(self._incidents(filed, (alert.fingerprint, alert.starts_at.timestamp(), target))), None)

    def count_by_status(self) -> list[tuple[str, str, int]]:
        with self.file.read() as db:
            return db.execute("SELECT target, status, count(*) FROM incidents GROUP BY 1, 2").fetchall()

    def precedent(self, incident: Incident, signature: str) -> Precedent | None:
        """A past window's review is no occurrence, but what was rejected in it stays rejected."""
        with self.file.read() as db:
            found = db.execute(
                """SELECT c.incident, c.rejection, json_type(i.record, '$.review') = 'null'
                   FROM causes AS c JOIN incidents AS i ON i.id = c.incident
                   WHERE c.target = ? AND c.signature = ? AND c.incident <> ? ORDER BY c.incident DESC""",
                (incident.target, signature, incident.id),
            ).fetchall()
        earlier = [
            number for number, rejection, is_live in found if rejection or (is_live and number < int(incident.id))
        ]
        if not earlier:
            return None
        last = self.peek(str(earlier[0]))
        fixes = (fix for cause in last.causes if cause.signature == signature for fix in cause.fixes)
        fix = next((fix for fix in fixes if fix.finished_at and not fix.is_follow_up), None)
        return Precedent(
            incident=last.id,
            opened_at=last.opened_at,
            times=len(earlier),
            fix=fix.title if fix else None,
            outcome=fix.outcome if fix else None,
            rejection=next((f"{rejection}, in incident {number}" for number, rejection, _ in found if rejection), None),
        )

    def report_path(self, incident_id: str) -> Path:
        assert self._reports is not None
        return self._reports.path(incident_id)

    def save_report(self, incident: Incident) -> Path | None:
        return self._reports.save(incident) if self._reports else None

    def close(self) -> None:
        self.file.close()


def _number_from(file: SqliteFile, first: int) -> None:
    with file.write() as db:
        db.execute("INSERT INTO sqlite_sequence VALUES ('incidents', ?)", (first - 1,))
