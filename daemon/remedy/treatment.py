"""Takes one fix from approval to its outcome."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from daemon.config import FixesConfig, TargetSection
from daemon.progress import Progress
from daemon.remedy.actions import RUNNERS
from daemon.remedy.actions.base import Runner
from daemon.remedy.admin import open_admin
from daemon.remedy.approvals import approvable, undoable
from daemon.remedy.measures import meter_for
from daemon.remedy.measures.base import Verdict
from daemon.store import IncidentStore
from monitor.collectors.server import ServerCollector
from monitor.errors import CannotSee, Refused
from monitor.watcher import Watcher
from reports.incident import FixRecord, Outcome

log = logging.getLogger(__name__)

NO_FIXING_ROLE = "There is no fixing role: set admin_dsn (or --admin-dsn), or run the report's SQL by hand."


@dataclass(frozen=True)
class Claim:
    """A fix that is ours to carry out."""

    incident_id: str
    number: int
    fix: FixRecord


class Remedy:
    """One target's fixes, one at a time."""

    def __init__(
        self, target: TargetSection, config: FixesConfig, watcher: Watcher, store: IncidentStore, stop: threading.Event
    ) -> None:
        self._dsn, self._config = target.admin_dsn, config
        self._watcher, self._store, self._stop = watcher, store, stop
        self._turn = threading.Lock()
        self._in_hand: set[tuple[str, int]] = set()

    @property
    def can_fix(self) -> bool:
        return self._dsn is not None

    def claim(self, incident_id: str, number: int, fix_id: str | None, by: str) -> Claim | None:
        """None when the fix is running or in place already, so that approving twice acts once."""
        with self._store.edit(incident_id) as incident:
            fix = approvable(incident.cause(number), fix_id)
            if fix.outcome == "applying" or fix.is_in_place:
                return None
            if not self.can_fix:
                raise Refused(NO_FIXING_ROLE)
            fix.outcome, fix.approved_by = "applying", by
            fix.result = fix.before = fix.after = fix.applied_at = fix.finished_at = None
            incident.status, incident.resolved_at = "fixing", None
            self._store.journal(incident_id, number, fix.id, "approved", by)
            self._in_hand.add((incident_id, number))
        return Claim(incident_id, number, fix)

    def is_at_work(self, incident_id: str, number: int) -> bool:
        return (incident_id, number) in self._in_hand

    def carry_out(self, claim: Claim, progress: Progress) -> None:
        if self._turn.locked():
            progress("Waiting for another fix on this server to end.")
        with self._turn:
            try:
                self._conclude(claim, *self._treat(claim, progress))
            except Refused as refusal:
                claim.fix.applied_at = None
                self._conclude(claim, "refused", str(refusal))
            except CannotSee as failure:
                self._clean_up(claim, f"It failed: {str(failure).rstrip('.')}.", progress)
            except KeyboardInterrupt:
                self._clean_up(claim, "It was interrupted.", progress)
                raise
            except Exception:
                log.exception("The fix %s failed", claim.fix.id)
                self._clean_up(claim, "pgmedic failed while it ran: see its log.", progress)
            finally:
                self._in_hand.remove((claim.incident_id, claim.number))

    def _treat(self, claim: Claim, progress: Progress) -> tuple[Outcome, str]:
        fix = claim.fix
        assert fix.measure is not None, "only advice has no measure"
        meter = meter_for(fix.measure, self._watcher, self._stop)
        with self._runner(claim, progress) as runner:
            runner.recheck()
            progress("Measuring the symptom before the fix.")
            fix.before = meter.before()
            if self._stop.is_set():
                raise Refused("pgmedic stopped before it began: approve it again.")
            runner.recheck()
            fix.applied_at = datetime.now(UTC)
            self._save(claim, "applying", "; ".join(fix.statements))
            runner.apply()
            fix.finished_at = datetime.now(UTC)
            self._save(claim, "applied")
        progress("Measuring the symptom after the fix.")
        try:
            verdict = meter.after(self._config.verify_within)
        except CannotSee as failure:
            verdict = Verdict("unmeasurable", f"Its effect could not be watched. {failure}")
        fix.after = verdict.after
        if verdict.outcome != "unchanged" or not fix.undo:
            return verdict.outcome, verdict.reason
        try:
            self._take_back(claim, progress)
        except (CannotSee, Refused) as failure:
            return "unchanged", f"{verdict.reason} Undoing it failed ({str(failure).rstrip('.')}): undo it again."
        return "undone", f"{verdict.reason} The fix was taken back."

    def undo(self, incident_id: str, number: int, fix_id: str | None, by: str, progress: Progress) -> None:
        undoable(self._store.get(incident_id).cause(number), fix_id)
        with self._turn:
            claim = Claim(incident_id, number, undoable(self._store.get(incident_id).cause(number), fix_id))
            if claim.fix.outcome == "undone":
                return
            try:
                self._take_back(claim, progress)
            except CannotSee as failure:
                raise Refused(f"The undo did not finish ({str(failure).rstrip('.')}): try it again.") from None
            self._conclude(claim, "undone", f"It was undone by {by}.")

    def recover(self, progress: Progress) -> None:
        """Settles the fixes that a crash or a lost connection left running. Call it until the server answers."""
        if not self.can_fix or not self._turn.acquire(blocking=False):
            return
        try:
            for incident in self._store.with_status(self._watcher.target.config.name, "fixing"):
                for cause in incident.causes:
                    if cause.fix and cause.fix.outcome == "applying" and not self.is_at_work(incident.id, cause.number):
                        self._clean_up(Claim(incident.id, cause.number, cause.fix), "It was cut off.", progress)
        finally:
            self._turn.release()

    def _clean_up(self, claim: Claim, what_happened: str, progress: Progress) -> None:
        if claim.fix.applied_at is None:
            self._conclude(claim, "failed", f"{what_happened} Nothing was changed.")
            return
        try:
            if claim.fix.finished_at is None:
                with self._runner(claim, progress) as runner:
                    if not runner.recover():
                        self._conclude(claim, "failed", f"{what_happened} Nothing of it is left behind.")
                        return
            self._conclude(claim, "unmeasurable", f"{what_happened} It is in place, but was not measured.")
        except (CannotSee, Refused) as failure:
            if claim.fix.result is None:
                claim.fix.result = f"{what_happened} Its remains are not yet cleared ({str(failure).rstrip('.')})."
                self._save(claim, "cut off", claim.fix.result)

    def _take_back(self, claim: Claim, progress: Progress) -> None:
        with self._runner(claim, progress) as runner:
            self._store.journal(claim.incident_id, claim.number, claim.fix.id, "undoing", "; ".join(claim.fix.undo))
            runner.undo()

    @contextmanager
    def _runner(self, claim: Claim, progress: Progress) -> Iterator[Runner[Any]]:
        description, action = self._store.get(claim.incident_id).description, claim.fix.action
        if self._dsn is None:
            raise Refused(NO_FIXING_ROLE)
        self._watcher.collect(ServerCollector)
        with open_admin(self._dsn, action.in_database, self._watcher, self._stop, progress) as admin:
            admin.require_server(description.server if description else None)
            yield RUNNERS[type(action)](action, admin)

    def _conclude(self, claim: Claim, outcome: Outcome, result: str) -> None:
        claim.fix.outcome, claim.fix.result = outcome, result
        self._save(claim, outcome, result)
        log.info("Incident %s, fix to %s: %s. %s", claim.incident_id, claim.fix.title, outcome, result)

    def _save(self, claim: Claim, event: str, detail: str = "") -> None:
        with self._store.edit(claim.incident_id) as incident:
            incident.record_fix(claim.number, claim.fix)
            self._store.journal(claim.incident_id, claim.number, claim.fix.id, event, detail)
