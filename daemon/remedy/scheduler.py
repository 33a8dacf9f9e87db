"""Runs one target's fixes one at a time, each once it is approved or allowed to run automatically."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from daemon.progress import Progress
from daemon.remedy.actions import RUNNERS
from daemon.remedy.approvals import approvable, automatic_fixes, refusal_recorded, undoable
from daemon.remedy.config import ApplyMode
from daemon.remedy.fix_run import NO_FIXING_ROLE, FixContext, FixRun
from daemon.remedy.measures.old_sessions import OldSessions
from monitor.errors import CannotSee, Refused
from reports.causes import CauseRecord, FixRecord
from reports.incident import Incident

RETRY_SECONDS = 30
"""Between attempts to clean up after an interrupted fix."""


class Remedy:
    def __init__(self, context: FixContext) -> None:
        self._context, self._store, self.guards = context, context.store, context.guards
        self._turn = threading.Lock()
        self._running: set[tuple[str, int, str]] = set()
        self._recovers_at = 0.0

    @property
    def can_fix(self) -> bool:
        return self._context.login is not None

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @contextmanager
    def _exclusively(self, progress: Progress) -> Iterator[None]:
        if self._turn.locked():
            progress("Waiting for another fix on this server to end.")
        with self._turn:
            yield

    def approve(
        self, incident_id: str, number: int, fix_id: str | None, by: str, progress: Progress
    ) -> FixRecord | None:
        """None when the fix is running or in place already, so that approving twice acts once."""
        with refusal_recorded(self._store, incident_id, number, "approval", by):
            if (fix := self._claim(incident_id, number, fix_id, by)) is None:
                return None
        with self._marked_running(incident_id, number, fix), self._exclusively(progress):
            self._run(incident_id, number, fix, progress)
        return fix

    def run_automatic(self, incident_id: str, mode: ApplyMode, progress: Progress) -> FixRecord | None:
        """The next fix that the guards let through. They are asked under the lock, so that two cannot pass as one."""
        if not self.can_fix or not any(automatic_fixes(self._store.peek(incident_id), mode)):
            return None
        with self._exclusively(progress):
            incident = self._store.peek(incident_id)
            for cause, offer in automatic_fixes(incident, mode):
                if hold := self.guards.hold_on(incident, cause, offer):
                    self._hold(incident_id, cause, offer, hold, progress)
                elif fix := self._claim(incident_id, cause.number, offer.id, f'the setting apply = "{mode}"', True):
                    with self._marked_running(incident_id, cause.number, fix):
                        self._run(incident_id, cause.number, fix, progress)
                    return fix
        return None

    def _hold(self, incident_id: str, cause: CauseRecord, offer: FixRecord, reason: str, progress: Progress) -> None:
        if offer.held != reason:
            progress(f"pgmedic will not {offer.title} automatically, since {reason}.")
            with self._store.edit(incident_id) as incident:
                for fix in incident.cause(cause.number).fixes:
                    fix.held = reason if (fix.id, fix.outcome) == (offer.id, "proposed") else fix.held
                self._store.journal.add(incident_id, cause.number, offer.id, "held", reason)

    def _claim(
        self, incident_id: str, number: int, fix_id: str | None, by: str, is_automatic: bool = False
    ) -> FixRecord | None:
        with self._store.edit(incident_id) as incident:
            cause = incident.cause(number)
            fix = approvable(cause, fix_id)
            if fix.is_under_way or fix.is_in_place or (incident_id, number, fix.id) in self._running:
                return None
            if not self.can_fix:
                raise Refused(NO_FIXING_ROLE)
            self.guards.require_allowed(cause, fix)
            if fix is not cause.fix and not fix.is_follow_up:
                cause.offer(fix)
            fix.forget_run()
            fix.outcome, fix.approved_by, fix.was_unasked = "applying", by, is_automatic
            incident.add(fix.event("approval", number, by=by))
            self._store.journal.add(incident_id, number, fix.id, "approved", by)
            self._running.add((incident_id, number, fix.id))
        return fix

    @contextmanager
    def _marked_running(self, incident_id: str, number: int, fix: FixRecord) -> Iterator[None]:
        self._running.add((incident_id, number, fix.id))
        try:
            yield
        finally:
            self._running.discard((incident_id, number, fix.id))

    def _run(self, incident_id: str, number: int, fix: FixRecord, progress: Progress) -> None:
        progress(f"About to {fix.title}.")
        FixRun(self._context, incident_id, number, fix, progress).run()

    def is_running(self, incident_id: str, number: int) -> bool:
        return any(held[:2] == (incident_id, number) for held in list(self._running))

    def undo(self, incident_id: str, number: int, fix_id: str | None, by: str, progress: Progress) -> None:
        def chosen() -> FixRecord:
            with refusal_recorded(self._store, incident_id, number, "undo", by):
                return undoable(self._store.peek(incident_id).cause(number), fix_id)

        chosen()  # So that a refusal does not wait for another fix.
        with self._exclusively(progress):
            fix = chosen()
            if fix.outcome != "undone":
                self._store.journal.add(incident_id, number, fix.id, "undo asked", by)
                FixRun(self._context, incident_id, number, fix, progress).undo(f"It was undone by {by}.", by)
            if fix.outcome != "undone":
                raise Refused(fix.result)

    def recover(self, progress: Progress) -> list[str]:
        """Finishes the fixes that a crash or a lost connection left under way. Returns their incidents."""
        if not self.can_fix or time.monotonic() < self._recovers_at or not self._turn.acquire(blocking=False):
            return []
        try:
            left = [
                (incident.id, cause.number, fix)
                for incident in self._store.with_status(self._context.watcher.target.config.name, "fixing")
                for cause in incident.causes
                for fix in cause.fixes
                if fix.is_under_way and (incident.id, cause.number, fix.id) not in self._running
            ]
            for incident_id, number, fix in left:
                progress(f"Recovering the interrupted fix to {fix.title}.")
                FixRun(self._context, incident_id, number, fix, progress).recover("It was interrupted.")
                if fix.is_under_way and self._context.watcher.sees_sessions:
                    self._recovers_at = time.monotonic() + RETRY_SECONDS
            return [incident_id for incident_id, _, _ in left]
        finally:
            self._turn.release()

    def notice(self, incident_id: str, progress: Progress) -> bool:
        """Measures what somebody else has applied, and what only now has sessions to show it. True if there was any."""
        if not self._turn.acquire(blocking=False):
            return False
        try:
            incident, noticed = self._store.peek(incident_id), False
            for cause in incident.causes:
                with suppress(CannotSee):
                    noticed |= self._notice(incident, cause, progress)
            return noticed
        finally:
            self._turn.release()

    def _notice(self, incident: Incident, cause: CauseRecord, progress: Progress) -> bool:
        watcher, fix = self._context.watcher, cause.fix
        if fix is None or fix.measure is None or cause.rejection is not None or incident.description is None:
            return False
        run = FixRun(self._context, incident.id, cause.number, fix, progress)
        if fix.outcome == "unmeasurable" and fix.must_reconnect and fix.finished_at:
            old = OldSessions(watcher, fix.action, fix.finished_at.timestamp())
            if set(fix.must_reconnect) <= {*old.clients(), *old.clients_with_old_plans()}:
                return False
            run.verify()
            return True
        if fix.outcome not in ("proposed", "refused") or (runner := RUNNERS.get(type(fix.action))) is None:
            return False
        with watcher.target.server.read(fix.action.in_database) as reader:
            seen = runner.applied_by_others(fix.action, reader, incident.description.until)
        if not seen or self._is_our_own(incident, fix):
            return False
        with self._marked_running(incident.id, cause.number, fix):
            fix.is_foreign, fix.finished_at, fix.held = True, datetime.now(UTC), None
            self._store.journal.add(incident.id, cause.number, fix.id, "noticed", seen)
            run.verify(f"Somebody else applied it: {seen}.")
        return True

    def _is_our_own(self, incident: Incident, fix: FixRecord) -> bool:
        """It was run, or measured, for another incident."""
        others = self._store.with_fixes_since(incident.target, incident.opened_at.timestamp())
        return any(done.id == fix.id and done.is_in_place for other in others for done in other.fixes)
