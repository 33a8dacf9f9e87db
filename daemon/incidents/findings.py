"""The incident in which a check-up's finding is fixed, so that its fix has the same guards, journal and undo as any.

It is opened only when a person approves that fix. It takes no alerts, and nobody is notified of it.
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from daemon.incidents.records import fix_record
from daemon.progress import Progress
from daemon.remedy.approvals import approvable, finding_of
from daemon.remedy.fix_run import NO_FIXING_ROLE
from daemon.remedy.scheduler import Remedy
from daemon.store.checkups import CheckupStore
from daemon.store.incidents import IncidentStore
from diagnosis.checkup.findings import Finding
from diagnosis.checkup.run import Examination, recheck
from diagnosis.fixes.measures import FindingGoes, FindingKey
from monitor.collectors.base import Target
from monitor.errors import CannotSee, Refused
from reports.causes import CauseRecord, EvidenceStep, FixRecord
from reports.events import Event
from reports.incident import Incident

CAUSE = 1
"""The number of its only cause."""


@dataclass(frozen=True)
class FindingIncidents:
    target: Target
    store: IncidentStore
    remedy: Remedy
    command: tuple[str, str] | None
    stop: threading.Event
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def take_up(self, key: FindingKey, fix_id: str, progress: Progress) -> str:
        """Rechecks the finding, and gives the incident that has that fix on offer. A refusal opens none."""
        if not self.remedy.can_fix:
            raise Refused(NO_FIXING_ROLE)
        with self._turn:
            earlier = next(
                (one for one, held in _holding(self.store, self.target.config.name) if held.id == key.id), None
            )
            if earlier and earlier.is_being_fixed:
                return earlier.id
            progress("Checking that the finding is still there.")
            if (finding := recheck(self.target, key, self.stop)) is None:
                CheckupStore(self.store.file).forget(self.target.config.name, key.id)
                raise Refused("The check-up no longer finds that, so nothing was changed.")
            cause = _cause(finding, fix_records(finding, self.target))
            if cause.fix and cause.fix.id != fix_id:
                raise Refused(f"Its fix has changed, and is now to {cause.fix.title}: run the check-up again.")
            self.remedy.guards.require_allowed(cause, fix := approvable(cause, fix_id))
            if earlier is None:
                return self._open(finding, cause)
            with self.store.edit(earlier.id) as incident:
                known = incident.cause(CAUSE)
                if all(one.id != fix.id for one in known.fixes):
                    known.offer(fix)
                elif known.fix and known.fix.id == fix.id and known.fix.is_in_place:
                    # It did its work then, and what it fixed has come back.
                    known.fix = fix
            return earlier.id

    def _open(self, finding: Finding, cause: CauseRecord) -> str:
        with self.store.file.write():
            incident_id = str(self.store.open(self.target.config.name, time.time(), takes_alerts=False))
            with self.store.edit(incident_id) as incident:
                incident.causes, incident.command, incident.inspected = [cause], self.command, [cause.object]
                incident.notes = [f"It was opened to fix the check-up's finding {finding.key.id}. Nobody is notified."]
                incident.add(
                    Event(type="finding", cause=CAUSE, title=cause.headline, outcome=cause.certainty),
                    Event(type="diagnosis", outcome="diagnosed"),
                )
        self.store.save_report(incident)
        return incident_id

    def follow_fix(self, incident_id: str) -> bool:
        """Ends the incident if its finding is gone. False if it is not one of these."""
        keys = [key for cause in self.store.peek(incident_id).causes if (key := finding_of(cause))]
        with suppress(CannotSee):
            if keys and recheck(self.target, keys[0], self.stop) is None:
                CheckupStore(self.store.file).forget(self.target.config.name, keys[0].id)
                _end(self.store, incident_id)
        return bool(keys)


def fix_records(finding: Finding, target: Target) -> list[FixRecord]:
    measure = FindingGoes(finding=finding.key)
    return [fix_record(fix, None if fix.risk == "manual" else measure, target.facts) for fix in finding.fixes]


def end_those_gone(store: IncidentStore, target: str, found: Examination) -> None:
    for incident, key in _holding(store, target):
        if found.shows_gone(key) and all(event.at.timestamp() < found.began_at for event in incident.events):
            store.save_report(_end(store, incident.id))


def _holding(store: IncidentStore, target: str) -> list[tuple[Incident, FindingKey]]:
    incidents = store.with_status(target, "diagnosed", "fixing")
    return [(one, key) for one in incidents for cause in one.causes if cause.is_active and (key := finding_of(cause))]


def _end(store: IncidentStore, incident_id: str) -> Incident:
    with store.edit(incident_id) as incident:
        if incident.status == "diagnosed":
            ending = [Event(type="cause_end", cause=CAUSE)] if incident.cause(CAUSE).is_active else []
            incident.add(*ending, Event(type="end", text="The check-up no longer finds it."))
    return incident


def _cause(finding: Finding, fixes: list[FixRecord]) -> CauseRecord:
    key = finding.key
    return CauseRecord(
        number=CAUSE,
        kind=finding.kind,
        object=key.subject.id,
        database=key.database,
        summary=finding.summary,
        certainty="suspected" if finding.is_estimate else "confirmed",
        evidence=[key.subject.id],
        fix=next(iter(fixes), None),
        other_fixes=fixes[1:],
        headline=f"From the check-up: {fixes[0].title if fixes else key.subject.name}",
        avoid=finding.avoid,
        evidence_steps=[EvidenceStep(artifact=key.subject.id, edge=None, seen=" ".join(finding.evidence))],
        culprit=key.subject,
        measure=FindingGoes(finding=key),
    )
