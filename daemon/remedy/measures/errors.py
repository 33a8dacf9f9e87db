"""Has an error stopped, while the statements that had it still run?"""

import statistics
import time

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import MAX_WAIT_SECONDS, OldSessions, waiting_for
from diagnosis.fixes.measures import ErrorsStop
from monitor import units
from monitor.collectors.log import LogCollector
from monitor.collectors.statements import StatementCollector
from monitor.errors import CannotSee, Refused
from monitor.logs.parse import LogEntry
from monitor.signals import Metric
from monitor.sql.identity import fingerprint
from monitor.workload.statements import StatementLoad
from profiler.window import Window

GRACE_SECONDS = 1
"""For the statements that were under way."""
SHORTEST_SECONDS, EXPECTED_ERRORS = 3, 8
LEFT_SHARE = 0.1


class ErrorMeter(Meter[ErrorsStop]):
    _rate = 0.0

    def before(self) -> str:
        self.watcher.collect(LogCollector)
        since, enough = time.time(), EXPECTED_ERRORS / self.measure.diagnosed_rate
        for passed in self.ticks(max(SHORTEST_SECONDS, enough), pause=1):
            self.watcher.collect(LogCollector)
            errors, weight = self._errors(Window(self.watcher.target.history, since, time.time()))
            self._rate = weight * len(errors)
            if passed >= SHORTEST_SECONDS and len(errors) >= EXPECTED_ERRORS:
                break
        if not self._rate:
            raise Refused("The errors have stopped by themselves, so nothing was changed.")
        return _figure(self._rate)

    def recall(self) -> str:
        self._rate = self.measure.diagnosed_rate
        return _figure(self._rate)

    def _errors(self, window: Window) -> tuple[list[LogEntry], float]:
        """With the rate that each stands for, since only some of a flood are kept."""
        if not (rates := [rate for _, rate in window.series(Metric.LOG_ERRORS)]):
            raise CannotSee("The server's log cannot be read.")
        kept = [entry for entry in window.log_since(window.since) if entry.is_error]
        weight = max(1 / (window.until - window.since), statistics.fmean(rates) / max(1, len(kept)))
        return [entry for entry in kept if entry.shown_message == self.measure.message], weight

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        old = {session.pid for session in old_sessions.connected()}
        self._stop.wait(GRACE_SECONDS)
        self.watcher.collect(StatementCollector, LogCollector)
        since, enough = time.time(), max(SHORTEST_SECONDS, EXPECTED_ERRORS / self._rate)
        verdict = Verdict("unmeasurable", "It was not watched for long enough.")
        for passed in self.ticks(within, pause=1):
            self.watcher.sessions_now()
            self.watcher.collect(StatementCollector, LogCollector)
            if passed >= enough:
                verdict = self._judge(Window(self.watcher.target.history, since, time.time()), old, old_sessions)
                if verdict.outcome != "unmeasurable" or (verdict.must_reconnect and passed >= MAX_WAIT_SECONDS):
                    break
        return verdict

    def _judge(self, window: Window, old: set[int], old_sessions: OldSessions) -> Verdict:
        errors, weight = self._errors(window)
        # With no pid in the log's prefix, any of them may be an old session's.
        of_old = [entry for entry in errors if old and entry.pid in (None, *old)]
        rate, clients = weight * (len(errors) - len(of_old)), old_sessions.clients() if of_old else ()
        figure = _figure(weight * len(errors))
        if rate > LEFT_SHARE * self._rate:
            return Verdict("unchanged", "The errors continue.", figure)
        if clients:
            return Verdict("unmeasurable", waiting_for(clients), figure, clients)
        if not any(map(self._is_its_work, window.workload)):
            return Verdict("unmeasurable", "The errors have stopped, but so have the statements that had them.", figure)
        return Verdict("verified", "The errors have stopped, and the statements still run.", figure)

    def _is_its_work(self, statement: StatementLoad) -> bool:
        if self.measure.statement_hash:
            return fingerprint(statement.text) == self.measure.statement_hash
        return self.measure.role in (None, statement.settings_role)


def _figure(rate: float) -> str:
    return f"{units.number(rate)} errors a second"
