"""Takes one target's incidents through diagnosis, remedy and resolution."""

import logging
import math
import threading
import time
from collections.abc import Mapping

from daemon.config import Config, TargetSection
from daemon.incidents.findings import FindingIncidents
from daemon.incidents.grouping import incident_explaining
from daemon.incidents.investigation import Investigation, Investigator
from daemon.incidents.knowledge import Knowledge
from daemon.incidents.parts import leave_if_lead_is_over, show_in_lead
from daemon.incidents.problems import is_alert_for
from daemon.incidents.requests import Act, Diagnose
from daemon.incidents.resolution import OPEN_STATUSES, end_what_is_over
from daemon.incidents.windows import Windows
from daemon.progress import Progress
from daemon.remedy.config import ApplyMode
from daemon.remedy.fix_run import FixContext
from daemon.remedy.guards import Guards
from daemon.remedy.scheduler import Remedy
from daemon.silences.silencer import Silencer
from daemon.store.incidents import IncidentStore
from diagnosis.config import LlmConfig
from monitor import units
from monitor.collectors.checks import CheckCollector
from monitor.collectors.definitions import DefinitionCollector
from monitor.collectors.server import ServerCollector
from monitor.collectors.settings import SettingCollector
from monitor.db.dsn import address_of
from monitor.errors import Refused, StoreDamaged, StoreError
from monitor.rollups.samples import widened
from monitor.signals import DATA_METRICS, Reading
from monitor.watcher import Watcher
from profiler.data.monitors.collector import TableMonitor
from profiler.review import DAY_SECONDS, Review, problem_periods, review_window
from profiler.symptoms.detection import find_symptoms
from profiler.window import Window
from reports.causes import FixRecord
from reports.charts import series_of
from reports.events import Event
from reports.incident import Incident
from reports.markdown import title_of

log = logging.getLogger(__name__)

LAST_ATTEMPT_SECONDS = 100
AFTER_FIX_SECONDS, SECOND_LOOK_SECONDS = 1.5, 2.5
NOTICED_INCIDENTS = 10
POLL_SECONDS = 0.2
QUIET_READINGS = 2.5


class IncidentHandler:
    def __init__(
        self,
        section: TargetSection,
        config: Config,
        store: IncidentStore,
        watchers: Mapping[str, Watcher],
        knowledge: Knowledge,
        command: tuple[str, str] | None,
        stop: threading.Event,
    ) -> None:
        self.name, self.address = section.name, address_of(section.dsn)
        self.watcher = watcher = watchers[section.name]
        guards = Guards(section.name, config.fixes, store, Silencer(store.mutes, config.expected))
        self.remedy = Remedy(FixContext(section.admin_login(), config.fixes, guards, self.watcher, store, stop))
        command = command if self.remedy.can_fix else None
        self.investigator = Investigator(watcher, store, knowledge, config.search, guards.screen, command, stop)
        self.findings = FindingIncidents(watcher.target, store, self.remedy, command, stop)
        self._windows = Windows(watcher, watchers, config, stop)
        self._noticed_at = -math.inf
        self._interrupted: set[str] = set()
        """Diagnoses that could not be stored."""
        self._config, self._store, self._stop = config, store, stop

    def diagnose_due(self) -> Investigation | None:
        """Of the next incident in the queue."""
        if not (due := self._store.queue.take(self.name, time.time())):
            return None
        incident_id, alerts_since = due
        try:
            if not self._start_diagnosis(incident_id, alerts_since):
                return Investigation([])
            window = self._windows.for_alerts(self._store.peek(incident_id), alerts_since)
            return self._investigate(
                incident_id, window, self._config.llm, lambda step: log.info("Incident %s: %s", incident_id, step)
            )
        except StoreError as error:
            if not isinstance(error, StoreDamaged):
                self._interrupted.add(incident_id)
            raise

    def _start_diagnosis(self, incident_id: str, alerts_since: float) -> bool:
        """False if there is no need: a diagnosis that ended while its alerts were waiting explains them all."""
        store = self._store
        with store.file.write():
            incident = store.peek(incident_id)
            if (
                not incident.offline_causes
                and store.takes_alerts(incident_id)
                and any(alert.is_own for alert in incident.alerts)
            ):
                others, alerts = store.joinable(self.name, alerts_since), store.alerts.one_per_topic(int(incident_id))
                owners = {alert.topic: incident_explaining(alert, others) if alert.is_own else None for alert in alerts}
                for topic, owner in owners.items():
                    if owner:
                        store.move_alerts(incident_id, owner.id, [topic])
                if all(owners.values()):
                    return False
            if incident.status == "queued":
                store.record(incident_id, Event(type="diagnosis_start"))
        return True

    def diagnose_now(self, request: Diagnose, progress: Progress) -> str:
        began = time.monotonic()
        progress(f"Watching {self.name} for {request.watch:g} s.")
        since, _ = self.watcher.watch(request.watch, self._stop)
        self.watcher.reach_every_database(self._stop)
        if checks := self.watcher.target.checks():
            progress(f"Running {units.counted(len(checks), 'data check')}.")
        self._windows.run_all_checks(request.user_report)
        self._windows.fill_gaps(since, since)
        self._windows.read_members()
        window = self._windows.since(since)
        incident_id = self._open_for(request, [window])
        progress("Searching for the cause.")
        began += self._investigate_fully(incident_id, [window], request.llm, progress)
        self.fix_automatically(
            incident_id, request.apply or self._config.fixes.apply, progress, began + LAST_ATTEMPT_SECONDS
        )
        self._notice_fixes(progress, but=incident_id)
        return incident_id

    def diagnose_past(self, request: Diagnose, since: float, until: float, progress: Progress) -> str:
        progress(f"Reading the recording of {self.name}.")
        self.watcher.collect(ServerCollector, SettingCollector, DefinitionCollector)
        since, until = widened(self.watcher.target.history, since, until)
        self._windows.fill_gaps(since - DAY_SECONDS, until - DAY_SECONDS)
        self._windows.fill_gaps(since, until)  # Last, so that its blind spots are the ones reported.
        target = self.watcher.target
        stretches = problem_periods(target.history, since, until, self.watcher.rules.rules)
        incident_id = self._open_for(request, stretches, review_window(target, since, until))
        progress("Searching for the cause.")
        self._investigate_fully(incident_id, stretches or [Window(target.history, since, until)], request.llm, progress)
        return incident_id

    def _open_for(self, request: Diagnose, windows: list[Window], review: Review | None = None) -> str:
        rules = {rule.name: rule for rule in self.watcher.rules.rules}
        held = {(s.rule, s.subject): s for window in windows for s in find_symptoms(window, rules.values())}.values()
        own = [rules[s.rule].alert(self.name, Reading(s.metric, s.worst, s.subject), s.began_at) for s in held]
        return self._store.open_on_request(self.name, [*request.alerts, *own], request.user_report, review)

    def _investigate_fully(
        self, incident_id: str, windows: list[Window], llm: LlmConfig | None, progress: Progress
    ) -> float:
        """A model is asked last, about the first of the windows. Returns the seconds that it waited for that."""
        done = [self._investigate(incident_id, window, llm or self._config.llm, progress) for window in windows]
        if (ask_model := next((one.ask_model for one in done if one.ask_model), None)) is None:
            return 0
        began, incident = time.monotonic(), self._store.peek(incident_id)
        progress(f"So far: {title_of(incident)} ({self._store.report_path(incident_id)}). Asking the model.")
        ask_model()
        return time.monotonic() - began

    def _investigate(
        self, incident_id: str, window: Window, llm: LlmConfig | None, progress: Progress
    ) -> Investigation:
        def announce(incident_ids: list[str]) -> list[str]:
            for one in incident_ids:
                log.info("Incident %s: %s. Report: %s", one, *self._write_report(one))
            return incident_ids

        written, ask_model = self.investigator.investigate(incident_id, window, llm, progress)
        return Investigation(announce(written), ask_model and (lambda: announce(ask_model())))

    def charted(self, incident: Incident) -> Incident:
        return incident.model_copy(update={"charts": series_of(incident, self.watcher.target.history, time.time())})

    def _write_report(self, incident_id: str) -> tuple[str, str]:
        charts = self.charted(self._store.peek(incident_id)).charts
        with self._store.edit(incident_id) as incident:
            incident.charts = charts
        try:
            if lead := show_in_lead(self._store, incident_id):
                self._store.save_report(lead)
            return title_of(incident), str(self._store.save_report(incident) or "in memory only")
        except StoreError as failure:  # The diagnosis is stored, and must not be repeated because its file is missing.
            log.error("%s", failure)
            return title_of(incident), "not saved"

    def fix_automatically(
        self, incident_id: str, mode: ApplyMode, progress: Progress, deadline: float = math.inf
    ) -> None:
        """No fix begins after the `deadline`, by the monotonic clock."""
        while time.monotonic() < deadline and not self._stop.is_set():
            if (fix := self.remedy.run_automatic(incident_id, mode, progress)) is None:
                break
            self._after_fix(incident_id, fix, progress)
        self._write_report(incident_id)

    def release_held(self) -> None:
        """Gives the fixes that a guard held back another chance."""
        for incident in self._store.with_status(self.name, *OPEN_STATUSES):
            if any(fix.held and fix.outcome == "proposed" for fix in incident.fixes):
                self.fix_automatically(incident.id, self._config.fixes.apply, log.info)

    def act(self, act: Act, progress: Progress) -> None:
        if act.verb in ("reject", "unreject"):
            self._change_rejection(act, progress)
            return
        self.recover(progress)
        try:
            if act.verb == "approve":
                self._approve(act, progress)
            else:
                self._undo(act, progress)
        finally:
            self._write_report(act.incident_id)

    def _approve(self, act: Act, progress: Progress) -> None:
        if fix := self.remedy.approve(act.incident_id, act.number, act.fix_id, act.by, progress):
            self._after_fix(act.incident_id, fix, progress)
            return
        progress("This fix was approved before, and is not run again.")
        while self.remedy.is_running(act.incident_id, act.number) and not self._stop.wait(POLL_SECONDS):
            pass

    def _undo(self, act: Act, progress: Progress) -> None:
        self.remedy.undo(act.incident_id, act.number, act.fix_id, act.by, progress)
        if (incident := self._store.peek(act.incident_id)).cause(act.number).harm and not self._stop.is_set():
            progress("Checking the data again.")
            since, _ = self.watcher.watch(0, self._stop)
            self._windows.run_all_checks(incident.user_report)
            self.investigator.investigate(act.incident_id, self._windows.since(since), None)

    def _after_fix(self, incident_id: str, fix: FixRecord, progress: Progress) -> None:
        """Resolves the incident or, while symptoms remain, searches again with what the fix has shown."""
        if fix.applied_at is None or fix.is_under_way:
            return
        if self.findings.follow_fix(incident_id):
            return
        since, _ = self.watcher.watch(AFTER_FIX_SECONDS, self._stop)
        if self.watcher.target.table_anomalies:
            self.watcher.collector(TableMonitor).urge()
        self.watcher.collect(CheckCollector, TableMonitor)
        remaining = find_symptoms(self._windows.since(since), self.watcher.rules.rules)
        # Older sessions would be judged by a role's or database's setting that they do not run under.
        is_judged = (fix.outcome == "verified" and fix.action.audience is None) or fix.was_in_vain
        if (described := self._store.peek(incident_id).description) and self._store.takes_alerts(incident_id):
            remaining = [one for one in remaining if one.rule in {own.rule for own in described.symptoms}]
        if remaining and is_judged and not self._stop.is_set():
            progress("Symptoms remain. Searching again.")
            self.watcher.watch(SECOND_LOOK_SECONDS, self._stop)
            if any(symptom.metric in DATA_METRICS for symptom in remaining):
                self._windows.run_cheap_checks()
            self.investigator.investigate(incident_id, self._windows.since(since), None, is_after_fix=True)
        end_what_is_over(incident_id, self._windows.since(since), self.watcher, self._store)

    def recover(self, progress: Progress) -> None:
        for incident_id in self.remedy.recover(progress):
            self._write_report(incident_id)

    def _change_rejection(self, act: Act, progress: Progress) -> None:
        """Searches the same window again, so that it works on last night's incident too."""
        with self._store.edit(act.incident_id) as incident:
            rejects, was_rejected = act.verb == "reject", incident.cause(act.number).rejection is not None
            if not rejects and not was_rejected:
                raise Refused(f"Cause {act.number} is not rejected, so there is nothing to take back.")
            incident.add(
                Event(
                    type="rejection" if rejects else "rejection_withdrawn",
                    by=act.by,
                    cause=act.number,
                    text=act.reason or None,
                )
            )
            said = f"{act.reason or 'no reason was given'} ({act.by})"
            self._store.journal.add(act.incident_id, act.number, None, "rejected" if rejects else "unrejected", said)
        if (described := incident.description) and rejects != was_rejected:
            progress(f"Searching again, {'without' if rejects else 'with'} that cause.")
            self.watcher.collect()
            window = Window(self.watcher.target.history, described.since.timestamp(), described.until.timestamp())
            self._investigate_fully(act.incident_id, [window], None, progress)
        else:
            self._write_report(act.incident_id)

    def _notice_fixes(self, progress: Progress, but: str | None = None) -> None:
        self._noticed_at = time.monotonic()
        # Each diagnosis that is asked for opens an incident, and one measurement of a fix is enough.
        for incident in reversed(self._store.with_status(self.name, *OPEN_STATUSES)[-NOTICED_INCIDENTS:]):
            if incident.id != but and incident.review is None and self.remedy.notice(incident.id, progress):
                self._write_report(incident.id)
                return

    def follow_up(self, recorded_seconds: float) -> None:
        """Ends what is over, and looks again where a rule still holds though nothing on record explains it."""
        for incident_id in list(self._interrupted):
            self._store.queue.retry_interrupted(incident_id)
            self._interrupted.discard(incident_id)
        if time.monotonic() - self._noticed_at >= self._config.monitor.catalog_interval:
            self._notice_fixes(log.info)
        if (seconds := QUIET_READINGS * self._config.monitor.counters_interval) > recorded_seconds:
            return
        window = self._windows.since(time.time() - seconds)
        for incident in self._store.with_status(self.name, *OPEN_STATUSES):
            if end_what_is_over(incident.id, window, self.watcher, self._store):
                self.remedy.notice(incident.id, log.info)
                self._write_report(incident.id)
            elif leave_if_lead_is_over(self._store, incident):
                self._write_report(incident.id)
        if firing := self.watcher.rules.firing():
            symptoms = find_symptoms(window, self.watcher.rules.rules)
            for alert in (alert for alert in firing if any(is_alert_for(symptom, alert) for symptom in symptoms)):
                self._look_again(self._store.incident_of(self.name, alert), alert.name, window.since)

    def _look_again(self, incident: Incident | None, rule: str, since: float) -> None:
        if incident is None or incident.closed or self._store.queue.has(incident.id):
            return
        has_no_cause_left = incident.status == "diagnosed" and not any(cause.is_active for cause in incident.causes)
        if incident.status not in ("resolved", "healthy") and not has_no_cause_left:
            return
        moments = (
            incident.opened_at,
            incident.resolved_at,
            incident.diagnosed_at,
            *(c.ended_at for c in incident.causes),
        )
        if max(filter(None, moments)).timestamp() < since:
            with self._store.file.write():
                if incident.resolved_at:
                    self._store.record(incident.id, Event(type="requeue", text=f"The rule {rule} still holds."))
                self._store.queue.add(incident.id, since, time.time())
