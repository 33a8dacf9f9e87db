"""Takes one target's incidents through diagnosis, remedy and resolution."""

import logging
import math
import threading
import time
from collections.abc import Callable

from daemon.config import Config, TargetSection
from daemon.incidents.investigation import Investigator
from daemon.incidents.knowledge import Knowledge
from daemon.incidents.requests import Act, Diagnose
from daemon.incidents.resolution import OPEN_STATUSES, settle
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
from monitor.collectors.prometheus import PrometheusCollector
from monitor.collectors.server import ServerCollector
from monitor.collectors.settings import SettingCollector
from monitor.db.connection import address_of
from monitor.errors import StoreDamaged, StoreError
from monitor.signals import DATA_METRICS, Reading
from monitor.watcher import Watcher
from monitor.workload.sessions import SESSIONS
from profiler.baselines.deviations import BASELINE_SECONDS
from profiler.data.recorder import DataRecorder
from profiler.review import DAY_SECONDS, review_window, troubled_stretches
from profiler.symptoms.detection import data_alert_names, find_symptoms, may_be_about_data
from profiler.window import Window
from reports.charts import series_of
from reports.incident import FixRecord, Incident
from reports.markdown import title_of

log = logging.getLogger(__name__)

OUTSIDE_LEAD_SECONDS = 120
"""How far before an outside alert's start its window begins. Prometheus dates an alert from the end of its `for`."""
LONGEST_WINDOW_SECONDS = 900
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
        watcher: Watcher,
        knowledge: Knowledge,
        command: tuple[str, str] | None,
        stop: threading.Event,
    ) -> None:
        self.name, self.address = section.name, address_of(section.dsn)
        self.watcher = watcher
        guards = Guards(section.name, config.fixes, store, Silencer(store.mutes, config.expected))
        self.remedy = Remedy(FixContext(section.admin_login(), config.fixes, guards, self.watcher, store, stop))
        self.investigator = Investigator(self.watcher, store, knowledge, config.search, guards.screen, stop)
        self._noticed_at = -math.inf
        self._cut_off: dict[str, float] = {}
        """Diagnoses that could not be stored, each with when its news began."""
        self._config, self._store, self._command, self._stop = config, store, command, stop

    def diagnose_due(self) -> tuple[str, Callable[[], None] | None] | None:
        """The id of the incident whose turn it was, and the work of adding a model's answer to it."""
        if not (due := self._store.take_due(self.name, taken_at := time.time())):
            return None
        incident_id, news_since = due
        try:
            window = self._window_for(self._store.peek(incident_id), news_since, taken_at)
            return incident_id, self._answer_offline(incident_id, window, self._config.llm)
        except StoreError as error:
            if not isinstance(error, StoreDamaged):
                self._cut_off[incident_id] = news_since
            raise

    def _queue_cut_off(self) -> None:
        for incident_id, news_since in list(self._cut_off.items()):
            self._store.queue_again(incident_id, news_since)
            del self._cut_off[incident_id]

    def _window_for(self, incident: Incident, news_since: float, taken_at: float) -> Window:
        are_own = all(alert.is_own for alert in incident.alerts)
        lead = self._config.monitor.counters_interval if are_own else OUTSIDE_LEAD_SECONDS
        # What ran before a fix would be judged against the catalog as it is after it.
        fixed = [fix.finished_at.timestamp() for fix in incident.fixes if fix.finished_at]
        # A time that lies ahead is from before the clock was set back.
        starts = [at for at in (min(news_since, time.time()) - lead, *fixed) if at <= time.time()]
        since = max([*starts, time.time() - LONGEST_WINDOW_SECONDS])
        history = self.watcher.target.history
        recorded = sum(
            sample.seconds for _, sample in history.read(SESSIONS, max(since, time.time() - 30), time.time())
        )
        if (missing := self._config.search.min_window - recorded) > 0:
            self.watcher.watch(missing, self._stop)
        else:
            self.watcher.catch_up(since, for_own_alerts=are_own)
        if may_be_about_data(incident.alerts, rules := self.watcher.rules.rules):
            checked_at = self._glance_at_data()
            # The glance itself raises the alert of a failing check, which needs no second diagnosis.
            self._store.drop_seen_news(incident.id, taken_at, data_alert_names(rules), checked_at)
        self._fill_gaps(since, time.time())
        return Window(history, since, time.time())

    def _fill_gaps(self, since: float, until: float) -> None:
        self.watcher.collector(PrometheusCollector).fill_gaps(since - BASELINE_SECONDS, until)

    def _glance_at_data(self) -> float:
        """Takes the costly checks' last results, and profiles nothing while all pass. Returns when they had run."""
        watcher, recorder = self.watcher, self.watcher.collector(DataRecorder)
        recorder.keep_the_healthy()
        watcher.collector(CheckCollector).urge(only_cheap=True)
        watcher.collect(CheckCollector)
        checked_at = time.time()
        if any(result.verdict in ("failed", "broken") for result in watcher.target.check_results.values()):
            recorder.urge()
            watcher.collect(DataRecorder)
        return checked_at

    def _look_at_data(self, report: str | None) -> None:
        watcher, recorder = self.watcher, self.watcher.collector(DataRecorder)
        recorder.keep_the_healthy()
        recorder.urge(report)
        watcher.collect(DataRecorder)
        watcher.collector(CheckCollector).urge()
        watcher.collect(CheckCollector)

    def diagnose_now(self, request: Diagnose, progress: Progress) -> str:
        began = time.monotonic()
        progress(f"Watching {self.name} for {request.watch:g} s.")
        since, _ = self.watcher.watch(request.watch, self._stop)
        self.watcher.reach_every_database(self._stop)
        if checks := self.watcher.target.checks():
            progress(f"Running {units.counted(len(checks), 'data check')}.")
        self._look_at_data(request.user_report)
        self._fill_gaps(since, since)
        window = Window(self.watcher.target.history, since, time.time())
        incident_id = self._open_for(request, [window])
        progress("Searching for the cause.")
        began += self._investigate(incident_id, window, request.llm or self._config.llm, progress)
        self.apply_unasked(
            incident_id, request.apply or self._config.fixes.apply, progress, began + LAST_ATTEMPT_SECONDS
        )
        self._notice_fixes(progress, but=incident_id)
        return incident_id

    def diagnose_past(self, request: Diagnose, since: float, until: float, progress: Progress) -> str:
        progress(f"Reading the recording of {self.name}.")
        self.watcher.collect(ServerCollector, SettingCollector, DefinitionCollector)
        self._fill_gaps(since - DAY_SECONDS, until - DAY_SECONDS)
        self._fill_gaps(since, until)  # Last, so that its blind spots are the ones reported.
        target = self.watcher.target
        stretches = troubled_stretches(target.history, since, until, self.watcher.rules.rules)
        incident_id, review = self._open_for(request, stretches), review_window(target, since, until)
        with self._store.edit(incident_id) as incident:
            incident.review = review
        progress("Searching for the cause.")
        for window in stretches or [Window(target.history, since, until)]:
            self._investigate(incident_id, window, request.llm or self._config.llm, progress)
        return incident_id

    def _open_for(self, request: Diagnose, windows: list[Window]) -> str:
        rules = {rule.name: rule for rule in self.watcher.rules.rules}
        held = {(s.rule, s.subject): s for window in windows for s in find_symptoms(window, rules.values())}.values()
        own = [rules[s.rule].alert(self.name, Reading(s.metric, s.worst, s.subject), s.began_at) for s in held]
        return self._store.open_alone(self.name, [*request.alerts, *own], request.user_report)

    def _investigate(self, incident_id: str, window: Window, llm: LlmConfig | None, progress: Progress) -> float:
        """To the end. Returns the seconds that it waited for a model."""
        if (ask_model := self._answer_offline(incident_id, window, llm)) is None:
            return 0
        began, incident = time.monotonic(), self._store.peek(incident_id)
        progress(f"So far: {title_of(incident)} ({self._store.report_path(incident_id)}). Asking the model.")
        ask_model()
        return time.monotonic() - began

    def _answer_offline(self, incident_id: str, window: Window, llm: LlmConfig | None) -> Callable[[], None] | None:
        def announce() -> None:
            log.info("Incident %s: %s. Report: %s", incident_id, *self._publish(incident_id))

        def add_model() -> None:
            assert ask_model is not None
            ask_model()
            announce()

        with self._store.edit(incident_id) as incident:
            incident.command = self._command if self.remedy.can_fix else None
        ask_model = self.investigator.investigate(incident_id, window, llm)
        announce()
        return add_model if ask_model else None

    def charted(self, incident: Incident) -> Incident:
        return incident.model_copy(update={"charts": series_of(incident, self.watcher.target.history, time.time())})

    def _publish(self, incident_id: str) -> tuple[str, str]:
        charts = self.charted(self._store.peek(incident_id)).charts
        with self._store.edit(incident_id) as incident:
            incident.charts = charts
        try:
            return title_of(incident), str(self._store.save_report(incident) or "in memory only")
        except StoreError as failure:  # The diagnosis is stored, and must not be made again for want of its file.
            log.error("%s", failure)
            return title_of(incident), "not saved"

    def apply_unasked(self, incident_id: str, mode: ApplyMode, progress: Progress, deadline: float = math.inf) -> None:
        """No fix begins after the `deadline`, by the monotonic clock."""
        while time.monotonic() < deadline and not self._stop.is_set():
            if (fix := self.remedy.run_unasked(incident_id, mode, progress)) is None:
                break
            self._after(incident_id, fix, progress)
        self._publish(incident_id)

    def release_held(self) -> None:
        """Gives the fixes that a guard held back another chance."""
        for incident in self._store.with_status(self.name, *OPEN_STATUSES):
            if any(fix.held and fix.outcome == "proposed" for fix in incident.fixes):
                self.apply_unasked(incident.id, self._config.fixes.apply, log.info)

    def approve(self, act: Act, progress: Progress) -> None:
        self.recover(progress)
        if fix := self.remedy.approve(act.incident_id, act.number, act.fix_id, act.by, progress):
            self._after(act.incident_id, fix, progress)
            self._publish(act.incident_id)
            return
        progress("This fix was approved before, and is not run again.")
        while self.remedy.is_at_work(act.incident_id, act.number) and not self._stop.wait(POLL_SECONDS):
            pass

    def _after(self, incident_id: str, fix: FixRecord, progress: Progress) -> None:
        """Resolves the incident or, while symptoms remain, searches again with what the fix has shown."""
        if fix.applied_at is None or fix.is_under_way:
            return
        history, rules = self.watcher.target.history, self.watcher.rules.rules
        since, _ = self.watcher.watch(AFTER_FIX_SECONDS, self._stop)
        self.watcher.collect(CheckCollector)
        remaining = find_symptoms(Window(history, since, time.time()), rules)
        # Older sessions would be judged by a role's or database's setting that they do not run under.
        is_judged = (fix.outcome == "verified" and fix.action.audience is None) or fix.was_in_vain
        if remaining and is_judged and not self._stop.is_set():
            progress("Symptoms remain. Searching again.")
            self.watcher.watch(SECOND_LOOK_SECONDS, self._stop)
            if any(symptom.metric in DATA_METRICS for symptom in remaining):
                self._glance_at_data()
            self.investigator.look_behind(incident_id, Window(history, since, time.time()))
        settle(incident_id, Window(history, since, time.time()), self.watcher, self._store)

    def recover(self, progress: Progress) -> None:
        for incident_id in self.remedy.recover(progress):
            self._publish(incident_id)

    def undo(self, act: Act, progress: Progress) -> None:
        self.recover(progress)
        try:
            self.remedy.undo(act.incident_id, act.number, act.fix_id, act.by, progress)
        finally:
            self._publish(act.incident_id)

    def reject(self, act: Act, progress: Progress) -> None:
        """Searches the same window again, so that it works on last night's incident too."""
        with self._store.edit(act.incident_id) as incident:
            cause = incident.cause(act.number)
            cause.rejection = f"{act.reason or 'no reason was given'} ({act.by})"
            self._store.journal.add(act.incident_id, act.number, None, "rejected", cause.rejection)
        if described := incident.description:
            progress("Searching again, without that cause.")
            self.watcher.collect()
            window = Window(self.watcher.target.history, described.since.timestamp(), described.until.timestamp())
            self._investigate(act.incident_id, window, self._config.llm, progress)

    def _notice_fixes(self, progress: Progress, but: str | None = None) -> None:
        self._noticed_at = time.monotonic()
        # Each diagnosis that is asked for opens an incident, and one measurement of a fix is enough.
        for incident in reversed(self._store.with_status(self.name, *OPEN_STATUSES)[-NOTICED_INCIDENTS:]):
            if incident.id != but and incident.review is None and self.remedy.notice(incident.id, progress):
                self._publish(incident.id)
                return

    def follow_up(self, recorded_seconds: float) -> None:
        """Resolves what has gone quiet, and looks again at what was closed while its rule still holds."""
        self._queue_cut_off()
        if time.monotonic() - self._noticed_at >= self._config.monitor.catalog_interval:
            self._notice_fixes(log.info)
        now, history = time.time(), self.watcher.target.history
        since = now - QUIET_READINGS * self._config.monitor.counters_interval
        if now - since > recorded_seconds:
            return
        window = Window(history, since, now)
        for incident in self._store.with_status(self.name, *OPEN_STATUSES):
            if settle(incident.id, window, self.watcher, self._store):
                self.remedy.notice(incident.id, log.info)
                self._publish(incident.id)
        for alert in self.watcher.rules.firing():
            ended = self._store.incident_of(self.name, alert)
            if ended is None or ended.closed or ended.status not in ("resolved", "healthy"):
                continue
            ended_at = (ended.resolved_at or ended.diagnosed_at or ended.opened_at).timestamp()
            if ended_at < since and any(s.rule == alert.name for s in find_symptoms(window, self.watcher.rules.rules)):
                self._store.queue_again(ended.id, since)
