"""One fix's way from its approval to its outcome. Each step is on disk before it is taken."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from daemon.progress import Progress
from daemon.remedy.actions import RUNNERS
from daemon.remedy.actions.base import Runner
from daemon.remedy.admin import FixControls, open_admin
from daemon.remedy.config import FixesConfig
from daemon.remedy.guards import DISPUTED, Guards
from daemon.remedy.measures import meter_for
from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from daemon.remedy.side_effects import WorkloadWatch
from daemon.remedy.tuning import values_to_try
from daemon.store.incidents import IncidentStore
from diagnosis.fixes.actions.settings import SetSetting
from diagnosis.fixes.fix import Action
from monitor.collectors.server import ServerCollector
from monitor.collectors.sessions import SessionCollector
from monitor.db.credentials import Login
from monitor.errors import CannotSee, Refused, StoreError, Unreachable
from monitor.watcher import Watcher
from reports.causes import FixRecord, Outcome
from reports.events import PGMEDIC, Event

log = logging.getLogger(__name__)

MAX_CLEANUPS = 3
RECALLED_SECONDS = 120
NO_FIXING_ROLE = "There is no fixing role: set admin_dsn (or --admin-dsn), or run the report's SQL by hand."


@dataclass(frozen=True)
class FixContext:
    """What every fix of one target works with."""

    login: Login | None
    config: FixesConfig
    guards: Guards
    watcher: Watcher
    store: IncidentStore
    stop: threading.Event


def _reason(failure: Exception) -> str:
    return str(failure).rstrip(".")


def _outcome_of(verdict: Verdict, *, is_harmful: bool) -> Outcome:
    """A fix is verified only if its symptom is measurably better, and nothing was lost or made worse to get there."""
    return "unchanged" if is_harmful else verdict.outcome


class FixRun:
    def __init__(self, context: FixContext, incident_id: str, number: int, fix: FixRecord, progress: Progress) -> None:
        self.incident_id, self.number, self.fix = incident_id, number, fix
        self._context, self._progress = context, progress
        self._description = context.store.peek(incident_id).description
        self._workload = WorkloadWatch(context.watcher, context.stop)

    def run(self) -> None:
        try:
            self._apply_and_measure()
        except Refused as refusal:
            self.fix.applied_at = None
            self._conclude("refused", str(refusal))
        except CannotSee as failure:
            self.recover(f"It failed: {_reason(failure)}.")
        except KeyboardInterrupt:
            self._context.stop.set()
            self.recover("It was interrupted.")
            raise
        except StoreError:
            raise
        except Exception:
            log.exception("The fix %s failed", self.fix.id)
            self.recover("pgmedic failed while it ran: see its log.")

    def _apply_and_measure(self) -> None:
        fix, meter = self.fix, self._meter()
        with self._runner() as runner:
            self._recheck(runner)
        self._progress("Measuring the symptom before the fix.")
        self._workload.begin()
        fix.before = meter.before()
        if meter.watches_workload:
            self._workload.take_baseline()
        values: list[Action] = [fix.action]
        trial = None
        if isinstance(fix.action, SetSetting):
            settings, trial = values_to_try(fix.action, self._context.watcher, self._progress)
            values = list(settings[: self._context.config.max_attempts])
        for action in values:
            fix.action, fix.statements = action, action.statements()
            verdict = self._measure(meter, self._apply())
            if verdict.outcome != "unchanged" or action is values[-1] or self._context.stop.is_set():
                break
            self._roll_back(f"{verdict.reason} The next value is tried.")
            fix.undoing = fix.applied_at = fix.finished_at = None
            self._save("taken back", verdict.reason)
        self._keep_or_undo(verdict, trial)

    def _recheck(self, runner: Runner[Any]) -> None:
        cause = self._context.store.peek(self.incident_id).cause(self.number)
        if cause.rejection is not None:
            raise Refused("Its cause was rejected meanwhile.")
        if cause.dispute and self.fix.was_unasked:
            raise Refused(f"It waits for a person, since {DISPUTED}.")
        if self._context.stop.is_set():
            raise Refused("pgmedic stopped before it began: approve it again.")
        self._context.guards.require_allowed(cause, self.fix)
        runner.admin.require_no_promotion(self.fix.timeline)
        runner.recheck()

    def _apply(self) -> float:
        """Returns when it ended, by the server's clock."""
        fix = self.fix
        with self._runner() as runner:
            self._recheck(runner)
            fix.applied_at, fix.backend = datetime.now(UTC), runner.admin.backend
            self._save("applying", "; ".join(fix.statements))
            runner.apply()
            fix.finished_at = datetime.now(UTC)
            self._save("applied")
            return float(runner.admin.reader.run("SELECT extract(epoch FROM clock_timestamp())")[0][0])

    def _measure(self, meter: Meter[Any], changed_at: float) -> Verdict:
        context, fix = self._context, self.fix
        self._progress("Measuring the symptom after the fix.")
        try:
            self._workload.begin()
            old_sessions = OldSessions(context.watcher, fix.action, changed_at)
            verdict = meter.after(context.config.verify_within, old_sessions)
            if meter.watches_workload and verdict.outcome != "unchanged" and not fix.accepted_side_effect:
                fix.side_effect = self._workload.harm()
        except CannotSee as failure:
            return Verdict("unmeasurable", f"Its effect could not be measured. {failure}")
        return verdict

    def _keep_or_undo(self, verdict: Verdict, remark: str | None = None) -> None:
        fix = self.fix
        if self._context.stop.is_set():
            if fix.outcome == "applying":
                self._leave_unfinished("It is in place. pgmedic stopped, and will measure it when it next starts.")
            return
        fix.after, fix.must_reconnect = verdict.after, list(verdict.must_reconnect)
        fix.was_in_vain = verdict.outcome == "unchanged"
        reason = " ".join(filter(None, [remark, verdict.reason]))
        if harm := fix.side_effect or verdict.loss:
            reason += f" But {harm}."
        outcome = _outcome_of(verdict, is_harmful=bool(harm))
        is_measured_later = bool(verdict.must_reconnect) or verdict.only_prevents
        if outcome == "verified" or (outcome == "unmeasurable" and is_measured_later):
            self._conclude(outcome, reason + self._caveat())
            return
        if fix.is_foreign or not fix.undo:
            self._conclude(outcome, reason)
            return
        again = (
            f" To keep it despite that, approve fix {fix.with_side_effect_accepted().id}." if fix.side_effect else ""
        )
        why = ", since it could not be checked" if outcome == "unmeasurable" else ""
        try:
            self.undo(f"{reason} The fix was undone{why}.{again}")
        except Refused as refusal:
            self._conclude(outcome, f"{reason} {refusal}")

    def _caveat(self) -> str:
        if self.fix.accepted_side_effect:
            return f" Its side effect was accepted: {self.fix.accepted_side_effect}."
        if self._meter().watches_workload and not self._workload.has_baseline:
            return " No other statement could be compared."
        return ""

    def undo(self, reason: str, requested_by: str | None = None) -> None:
        """One that is interrupted stays on record as under way, for `recover` to finish."""
        fix, is_part_of_run = self.fix, self.fix.outcome == "applying"
        fix.is_undone_on_request = requested_by is not None
        try:
            self._roll_back(
                reason, None if is_part_of_run else fix.event("undo", self.number, by=requested_by or PGMEDIC)
            )
        except Refused as refusal:
            fix.undoing = None
            result = fix.event("result", self.number, outcome="refused", text=f"It was not undone. {refusal}")
            self._save("undo refused", str(refusal), None if is_part_of_run else result)
            raise
        except CannotSee as failure:
            self._try_again_later("The undo has not finished", failure)
            return
        self._conclude("undone", reason)

    def _roll_back(self, reason: str, event: Event | None = None) -> None:
        self.fix.undoing = reason
        self._save("undoing", "; ".join(self.fix.undo), event)
        with self._runner() as runner:
            self.fix.backend = runner.admin.backend
            self._save("connected", f"pid {runner.admin.backend[0]}")
            runner.undo()

    def _try_again_later(self, what: str, failure: CannotSee) -> None:
        """For as long as the server is away, and otherwise only a few times."""
        self.fix.failed_cleanups += not isinstance(failure, Unreachable)
        if self.fix.failed_cleanups < MAX_CLEANUPS:
            self._leave_unfinished(f"{what} ({_reason(failure)}). It will be tried again.")
        else:
            self._conclude(
                "failed", f"{what} ({_reason(failure)}). Finish it by hand, with the report's SQL to undo it."
            )

    def recover(self, what_happened: str) -> None:
        """Finds out how far it got, and then finishes it or cleans up."""
        fix = self.fix
        if fix.applied_at is None and fix.undoing is None:
            self._conclude("failed", f"{what_happened} Nothing was changed.")
            return
        try:
            with self._runner() as runner:
                if fix.backend:
                    runner.admin.terminate_own_backend(fix.backend)
                if fix.undoing is not None:
                    runner.finish_undo()
                    self._conclude("undone", fix.undoing)
                elif fix.finished_at is None and not runner.recover():
                    self._conclude("failed", f"{what_happened} It left nothing behind.")
        except Refused as refusal:
            self._conclude("failed", f"{what_happened} What it left behind could not be cleaned up. {refusal}")
        except CannotSee as failure:
            self._try_again_later(f"{what_happened} What it left behind is not cleaned up yet", failure)
            return
        if fix.is_under_way:
            fix.finished_at = fix.finished_at or datetime.now(UTC)
            self.verify(f"{what_happened} It is in place.")

    def verify(self, remark: str | None = None) -> None:
        """Measures a fix that is in place already, against the diagnosis."""
        fix, meter = self.fix, self._meter()
        assert fix.finished_at is not None
        try:
            fix.before = meter.recall()
        except CannotSee as failure:
            self._keep_or_undo(Verdict("unmeasurable", f"Its effect could not be measured. {failure}"), remark)
            return
        if self._description:
            until = fix.applied_at.timestamp() if fix.applied_at else self._description.until.timestamp()
            self._workload.recall(until - RECALLED_SECONDS, until)
        self._keep_or_undo(self._measure(meter, fix.finished_at.timestamp()), remark)

    def _meter(self) -> Meter[Any]:
        assert self.fix.measure is not None, "only advice has no measure"
        return meter_for(self.fix.measure, self._context.watcher, self._context.stop)

    @contextmanager
    def _runner(self) -> Iterator[Runner[Any]]:
        context, action = self._context, self.fix.action
        if context.login is None:
            raise Refused(NO_FIXING_ROLE)

        def journal(statement: str) -> None:
            context.store.journal.add(self.incident_id, self.number, self.fix.id, "running", statement)

        # Sessions first, since nothing else is read while the server is thought to be away.
        context.watcher.collect(SessionCollector, ServerCollector)
        if context.watcher.outage:
            raise context.watcher.outage
        controls = FixControls(
            context.watcher, context.guards, context.stop, self._progress, journal, self.fix.was_unasked
        )
        with open_admin(context.login, action.in_database, controls) as admin:
            admin.require_server(self.fix.system_id)
            yield RUNNERS[type(action)](action, admin)

    def _leave_unfinished(self, result: str) -> None:
        if self.fix.result != result or self.fix.failed_cleanups:
            self.fix.result = result
            self._save("cut off", result)

    def _conclude(self, outcome: Outcome, result: str) -> None:
        self.fix.outcome, self.fix.result, self.fix.undoing = outcome, result, None
        if outcome == "undone" and self.fix.is_on_offer:
            self.fix.after = None  # That figure no longer holds.
        self._save(outcome, result, self.fix.event("result", self.number, outcome=outcome, text=result))
        log.info("Incident %s, fix to %s: %s. %s", self.incident_id, self.fix.title, outcome, result)

    def _save(self, step: str, detail: str = "", event: Event | None = None) -> None:
        store = self._context.store
        with store.edit(self.incident_id) as incident:
            incident.cause(self.number).record(self.fix)
            incident.add(*filter(None, [event]))
            store.journal.add(self.incident_id, self.number, self.fix.id, step, detail)
