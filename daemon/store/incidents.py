"""Incidents and their alerts, in one file with the journal and the requests. Every commit is synced to disk."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from daemon.silences.mutes import Mutes
from daemon.store.alerts import Alerts
from daemon.store.journal import Journal
from daemon.store.queue import DiagnosisQueue
from daemon.store.report_files import ReportFiles
from daemon.store.schema import MIGRATIONS
from daemon.store.search import SEARCHED_TEXT, has_words
from monitor.alerting.alerts import Alert
from monitor.errors import NotFound, StoreDamaged
from monitor.history.sqlite import IN_MEMORY, SqliteFile
from profiler.review import Review
from reports.causes import Precedent
from reports.events import ONGOING, Event, Status
from reports.incident import Handling, Incident
from webhook.backend import Filter

SAMPLED_ALERT_EVENTS = 20
FOLLOWED_DIAGNOSES = 20
"""Of those that a command asked for, which nothing else ever closes."""
MAX_JOINABLE = 100
IDS_SKIPPED = 100
"""After damage, for incidents that had no report yet."""
FIRST_ID_IN_MEMORY = 9_000_001

_EVENTS = """
    SELECT record FROM events WHERE rowid IN (
        SELECT rowid FROM events WHERE incident = ?1 AND is_alert = 0
        UNION ALL SELECT * FROM (SELECT rowid FROM events WHERE incident = ?1 AND is_alert = 1 ORDER BY rowid LIMIT ?2))
    ORDER BY rowid"""
_IS_PAST = "iif(takes_alerts, 0, iif(json_valid(record), json_type(record, '$.review') IS 'object', 0))"
"""A look at a past window is stored so that it can be read again, and is no open incident."""
_IS_PART = "iif(json_valid(record), json_type(record, '$.part_of') IS 'text', 0)"
"""It is counted and listed as its lead, except in its own target's list."""
_NOT_IN_THE_RECORD = {"events", "alerts", "status", "resolved_at", "handling"}


class IncidentStore:
    def __init__(self, state_dir: Path | None, *, holds_lock: bool = False) -> None:
        """With no folder, it is in memory."""
        self._reports = ReportFiles(state_dir) if state_dir else None
        path = state_dir / "incidents.db" if state_dir else IN_MEMORY
        self.file = SqliteFile(path, MIGRATIONS, durable=True, on_renewal=self._start_over if holds_lock else None)
        self.journal, self.mutes = Journal(self.file), Mutes(self.file)
        self.alerts, self.queue = Alerts(self.file), DiagnosisQueue(self.file)
        if state_dir is None:
            _number_from(self.file, FIRST_ID_IN_MEMORY)
        elif holds_lock:
            with suppress(StoreDamaged):  # A new file has then taken its place.
                self._notice_loss(state_dir)

    def _notice_loss(self, state_dir: Path) -> None:
        """An emptied file is sound to SQLite. What lies beside it shows that it once had incidents."""
        assert self._reports is not None
        with self.file.read() as db:
            is_new = not db.execute("SELECT 1 FROM sqlite_sequence WHERE name = 'incidents'").fetchone()
        if is_new and (self._reports.highest_id() or any(state_dir.glob("incidents.db.damaged-*"))):
            self._start_over(self.file)

    def _start_over(self, file: SqliteFile) -> None:
        """An old report's command must not reach a new incident. Pauses, rejections and cool-downs are all lost."""
        assert self._reports is not None
        with file.write():
            _number_from(file, self._reports.highest_id() + IDS_SKIPPED)
            Journal(file).pause("pgmedic", "its record of earlier fixes was damaged")

    def open(
        self, target: str, now: float, *, alert_name: str | None = None, priority: int = 0, takes_alerts: bool = True
    ) -> int:
        """Later alerts of that name join it, for as long as it has no cause."""
        record = Incident(id="", target=target, opened_at=datetime.fromtimestamp(int(now), UTC))
        with self.file.write() as db:
            inserted = db.execute(
                """INSERT INTO incidents
                       (target, status, began_at, opened_at, alert_name, priority, takes_alerts, record)
                   VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6, ?7)""",
                (target, record.status, now, alert_name, priority, takes_alerts, record.model_dump_json()),
            )
        return inserted.lastrowid or 0

    def open_on_request(
        self, target: str, alerts: Sequence[Alert], user_report: str | None, review: Review | None = None
    ) -> str:
        """For a diagnosis that somebody asked for. No later alert joins it, and nobody is notified."""
        now = time.time()
        with self.file.write() as db:
            number = self.open(target, now, takes_alerts=False)
            db.execute("UPDATE incidents SET news_since = ? WHERE id = ?", (now, number))
            for alert in alerts:
                self.alerts.add(number, alert, now)
            self.log_alerts(number, ((alert.name, alert.status) for alert in alerts), now)
            with self.edit(str(number)) as incident:
                incident.user_report, incident.review = user_report, review
        return str(number)

    def takes_alerts(self, incident_id: str) -> bool:
        with self.file.read() as db:
            return bool(db.execute("SELECT takes_alerts FROM incidents WHERE id = ?", (incident_id,)).fetchone()[0])

    def log_alerts(self, number: int, alerts: Iterable[tuple[str, str]], now: float) -> None:
        """One event for each name and status. These change no status, so the incident need not be loaded."""
        at = datetime.fromtimestamp(now, UTC)
        counted = Counter(alerts).items()
        self._append(
            number, [Event(at=at, type="alert", title=name, outcome=status, count=n) for (name, status), n in counted]
        )

    def _append(self, number: int, events: Sequence[Event]) -> None:
        with self.file.write() as db:
            rows = [(number, event.at.timestamp(), event.type == "alert", event.model_dump_json()) for event in events]
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
            db.execute(
                "UPDATE incidents SET review_at = 0 WHERE id = ? AND takes_alerts AND review_at IS NOT 0", (number,)
            )

    def move_alerts(self, source_id: str, destination_id: str, topics: Collection[str]) -> None:
        """An incident that loses its last alert ends. If nobody has heard of it yet, its id leads to the other."""
        source, destination = int(source_id), int(destination_id)
        with self.file.write() as db:
            self.log_alerts(destination, self.alerts.move(source, destination, topics), time.time())
            if self.alerts.count(source):
                return
            with self.edit(source_id) as incident:
                incident.add(Event(type="end", text=f"Incident {destination} explains its alerts, and has them now."))
            db.execute("UPDATE incidents SET due_at = NULL, news_since = NULL WHERE id = ?", (source,))
            if incident.diagnosed_at is None and not incident.handling and incident.llm is None:
                db.execute("DELETE FROM events WHERE incident = ?", (source,))
                db.execute("DELETE FROM incidents WHERE id = ?", (source,))
                db.execute("INSERT INTO merged VALUES (?, ?)", (source, destination))

    def sharing_name(self, target: str, alert_name: str) -> tuple[int, Status] | None:
        """The incident that holds the unexplained alerts of that name."""
        found = """SELECT id, status FROM incidents AS i WHERE target = ? AND alert_name = ? AND status <> 'resolved'
                     AND (status NOT IN ('healthy', 'failed')
                          OR EXISTS (SELECT 1 FROM alerts WHERE incident = i.id AND status = 'firing'))
                   ORDER BY id DESC LIMIT 1"""
        with self.file.read() as db:
            row: tuple[int, Status] | None = db.execute(found, (target, alert_name)).fetchone()
        return row

    def count_without_cause(self, target: str, since: float, until: float) -> int:
        """Of those opened in that time."""
        found = (
            "SELECT count(*) FROM incidents WHERE target = ? AND alert_name IS NOT NULL AND opened_at BETWEEN ? AND ?"
        )
        with self.file.read() as db:
            return int(db.execute(found, (target, since, until)).fetchone()[0])

    def joinable(self, target: str, since: float) -> list[Incident]:
        """Those that are open, that have ended since then, or that were closed while an alert fires. Newest first."""
        found = f"""SELECT id FROM incidents AS i WHERE target = ? AND takes_alerts
                      AND (status IN ('diagnosed', 'fixing', 'unexplained') OR alert_name IS NULL AND (
                          status <> 'resolved'
                          OR is_closed AND EXISTS (SELECT 1 FROM alerts WHERE incident = i.id AND status = 'firing')
                          OR EXISTS (SELECT 1 FROM events WHERE incident = i.id AND is_alert = 0 AND at >= ?)))
                    ORDER BY alert_name IS NULL DESC, id DESC LIMIT {MAX_JOINABLE}"""
        return self._incidents(found, (target, since))

    def follow_clock(self, step: float) -> None:
        """Whatever was due soon still is."""
        with self.file.write() as db:
            db.execute("UPDATE incidents SET due_at = 1, queued_at = queued_at + ?1 WHERE due_at > 1", (step,))
            db.execute("UPDATE incidents SET review_at = 0 WHERE review_at > 0")
            db.execute("UPDATE notices SET due_at = 0, made_at = made_at + ? WHERE due_at IS NOT NULL", (step,))

    def is_pending(self, incident_id: str) -> bool:
        """A diagnosis or a notification is outstanding."""
        with self.file.read() as db:
            found = """SELECT 1 FROM incidents WHERE id = ?1 AND (news_since IS NOT NULL OR review_at = 0)
                       UNION ALL SELECT 1 FROM notices WHERE incident = ?1 AND due_at IS NOT NULL"""
            return bool(db.execute(found, (incident_id,)).fetchone())

    def get(self, incident_id: str) -> Incident:
        return self._load(incident_id, is_sampled=False)

    def peek(self, incident_id: str) -> Incident:
        """With only a sample of a storm's alerts, and of their events."""
        return self._load(incident_id, is_sampled=True)

    def _load(self, incident_id: str, *, is_sampled: bool) -> Incident:
        found = "SELECT id, record FROM incidents WHERE id = coalesce((SELECT incident FROM merged WHERE id = ?1), ?1)"
        with self.file.read() as db:
            if (row := db.execute(found, (incident_id,)).fetchone()) is None:
                raise NotFound(f"There is no incident {incident_id}: list the incidents to see their ids.")
            events = db.execute(_EVENTS, (row[0], SAMPLED_ALERT_EVENTS if is_sampled else -1)).fetchall()
        try:
            incident = Incident.model_validate_json(row[1])
            incident.alerts = self.alerts.of(row[0], is_sampled=is_sampled)
            incident.add(*(Event.model_validate_json(record) for (record,) in events))
        except ValidationError:
            raise StoreDamaged(f"The record of incident {row[0]} is damaged: read its saved report instead.") from None
        incident.id, incident.alert_count = str(row[0]), self.alerts.count(row[0])
        return incident

    @contextmanager
    def edit(self, incident_id: str) -> Iterator[Incident]:
        """Reads, changes and writes in one transaction, which holds up the webhook: do nothing slow inside."""
        with self.file.write() as db:
            incident = self.peek(incident_id)
            stored = len(incident.events)
            yield incident
            self._append(int(incident.id), incident.events[stored:])
            record, is_closed = incident.model_dump_json(exclude=_NOT_IN_THE_RECORD), bool(incident.closed)
            db.execute(
                """UPDATE incidents SET status = ?1, record = ?2, is_closed = ?3, due_at = iif(?3, NULL, due_at),
                       alert_name = iif(?4, NULL, alert_name) WHERE id = ?5""",
                (incident.status, record, is_closed, bool(incident.causes), incident.id),
            )
            db.executemany(
                "INSERT OR REPLACE INTO causes VALUES (?, ?, ?, ?)",
                [
                    (incident.target, cause.signature, incident.id, cause.rejection)
                    for cause in sorted(incident.causes, key=lambda cause: cause.rejection is not None)
                ],
            )

    def record(self, incident_id: str, *events: Event) -> Incident:
        with self.edit(incident_id) as incident:
            incident.add(*events)
        return incident

    def handle(self, incident_id: str, handling: Handling) -> Incident:
        with self.edit(incident_id) as incident:
            incident.take(handling)
        if handling.verb == "reopen":
            self.queue.retry_interrupted(incident.id)
        self.save_report(incident)
        return self.get(incident_id)

    def newest(
        self, limit: int, before: str | None = None, only: Filter | None = None, *, peeks: bool = False
    ) -> list[Incident]:
        only = only or Filter()
        page = f"""SELECT id FROM incidents AS i
                   WHERE (?1 IS NULL OR id < CAST(?1 AS INTEGER)) AND iif(?3 = '', NOT {_IS_PART}, target = ?3)
                     AND (?4 = '' OR instr(?4, status)) AND (?5 <> 'closed' OR is_closed)
                     AND ({_IS_PAST}) = (?5 = 'past')
                     AND (?6 = '' OR has_words({SEARCHED_TEXT}, ?6))
                   ORDER BY id DESC LIMIT ?2"""
        with self.file.read() as db:
            db.create_function("has_words", 2, has_words)
        parameters = (before, limit, only.target, " ".join(only.statuses), only.status, only.search.strip())
        return self._incidents(page, parameters, is_sampled=peeks)

    def count_open(self) -> dict[str, int]:
        counts = Counter[str]()
        for target, status, count in self.count_by_status():
            counts[target] += count * (status in ONGOING)
        return +counts

    def during(self, target: str, since: float, until: float, limit: int) -> list[Incident]:
        found = """SELECT id FROM incidents WHERE target = ?1 AND (
                       takes_alerts AND status <> 'healthy' AND opened_at BETWEEN ?2 AND ?3
                       OR id IN (SELECT incident FROM journal WHERE fix IS NOT NULL AND at BETWEEN ?2 AND ?3))
                   ORDER BY id DESC LIMIT ?4"""
        return self._incidents(found, (target, since, until, limit))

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

    def closed_while_firing(self, limit: int) -> list[Incident]:
        found = """SELECT id FROM incidents AS i WHERE status = 'resolved' AND is_closed AND takes_alerts
                   AND EXISTS (SELECT 1 FROM alerts WHERE incident = i.id AND status = 'firing')
                   ORDER BY id DESC LIMIT ?"""
        return self._incidents(found, (limit,))

    def _incidents(self, query: str, parameters: tuple[object, ...], *, is_sampled: bool = True) -> list[Incident]:
        """One that is damaged, or was pruned or merged meanwhile, does not hide the rest."""
        with self.file.read() as db:
            ids = db.execute(query, parameters).fetchall()
        found = []
        for (number,) in ids:
            with suppress(StoreDamaged, NotFound):
                if (incident := self._load(str(number), is_sampled=is_sampled)).id == str(number):
                    found.append(incident)
        return found

    def incident_of(self, target: str, alert: Alert) -> Incident | None:
        stored = self.alerts.find(target, alert)
        with suppress(StoreDamaged, NotFound):
            return self.peek(str(stored.incident)) if stored else None
        return None

    def count_by_status(self) -> list[tuple[str, str, int]]:
        with self.file.read() as db:
            # Only an open one's record is parsed, since this is asked often.
            found = f"""SELECT target, status, count(*) FROM incidents
                        WHERE iif(status IN {ONGOING}, NOT {_IS_PAST} AND NOT {_IS_PART}, 1) GROUP BY 1, 2"""
            return db.execute(found).fetchall()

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
