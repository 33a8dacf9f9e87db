"""Why the server went down, from the recorded history and its log."""

import re
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.dsn import address_of
from monitor.errors import LoginRejected, ServerFull
from monitor.host.samples import HOST
from monitor.host.server_processes import is_listened_on, is_suspended
from monitor.logs.parse import LogEntry
from monitor.signals import Sign
from monitor.sql.redaction import without_values
from monitor.workload.sessions import SESSIONS
from profiler.graph.artifact_graph import Edge

LOG_MEMORY_SECONDS, CRASH_MEMORY_SECONDS = 86400, 180
"""How far back the log is read: for a server that is down, and for one that is back."""

DISK_FILLED, SHUT_DOWN = "its disk filled up", "it received a shutdown request"
KILLED, UNCLEAN = "one of its processes was killed, possibly by the kernel's OOM killer", "it was not shut down cleanly"
_READY = re.compile("database system is ready to accept")
# The most specific first.
_REASONS = {
    "No space left on device": DISK_FILLED,
    r"terminated by signal 9": KILLED,
    r"terminated by (signal|exception)|exited with exit code 2": "one of its processes crashed",
    r"could not (load|bind|create|access|open|map|locate)|configuration file .* contains errors": "it fails to start",
    r"received \w+ shutdown request": SHUT_DOWN,
    "not properly shut down": UNCLEAN,
}


@dataclass(frozen=True)
class Outage(Observation):
    database: Artifact
    is_down: bool
    reason: str | None
    logged: str | None
    seen_seconds_ago: float | None
    is_process_gone: bool
    refuses_login: bool = False
    is_stopped: bool = False
    """Its postmaster is suspended."""

    @property
    def summary(self) -> str:
        if self.refuses_login:
            return "The server is up, but refuses pgmedic's connection."
        state = "does not answer" if self.is_down else "was down, and is up again"
        seen = (
            f" It last answered {units.duration(self.seen_seconds_ago)} ago."
            if self.is_down and self.seen_seconds_ago
            else ""
        )
        if self.is_stopped:
            return f"The server {state}: its postmaster is suspended, as by SIGSTOP or a debugger.{seen}"
        if self.reason:
            return f'The server {state}: {self.reason}. Its log says "{self.logged}".{seen}'
        gone = " Its process is gone and logged nothing, as happens when it is killed." if self.is_process_gone else ""
        return f"The server {state}.{gone}{seen}"

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.FAILS: self.is_explained or (self.is_down and self.seen_seconds_ago)})

    @property
    def may_be_killed(self) -> bool:
        """A postmaster that is killed logs nothing."""
        return self.reason in (KILLED, UNCLEAN, None) and not self.is_stopped

    @property
    def is_explained(self) -> bool:
        return bool(self.reason or self.is_process_gone or self.is_stopped)


@tool(ArtifactType.METRIC)
def read_outage(context: ToolContext, metric: Artifact) -> Outage:
    """Finds why the server is down or has crashed, from its log and its host. It needs no connection."""
    window, database = context.window, Artifact(ArtifactType.DATABASE, context.target.home_database)
    context.saw(metric)
    if isinstance(context.outage, LoginRejected | ServerFull):
        return Outage(metric, database, False, None, None, None, False, refuses_login=True)
    is_down = context.outage is not None
    entries = (
        window.log_since(window.since - LOG_MEMORY_SECONDS)
        if is_down
        else window.log_since(window.since - CRASH_MEMORY_SECONDS)
    )
    if is_down:
        started = max((place for place, entry in enumerate(entries) if _READY.match(entry.message)), default=-1)
        was_running, entries = started >= 0, entries[started + 1 :]
    else:
        was_running = False
    reason, logged = _reason_in(entries)
    last_seen = window.history.latest(SESSIONS, window.until)
    was_local = was_running or window.history.latest(HOST, window.until) is not None
    is_gone = is_down and was_local and not is_listened_on(address_of(context.target.config.dsn))
    is_stopped = is_down and is_suspended(context.target.visible_postmaster)
    unseen_for = last_seen and window.until - last_seen[0]
    outage = Outage(metric, database, is_down, reason, logged, unseen_for, is_gone, is_stopped=is_stopped)
    may_be_replaced = context.description.cluster or context.target.config.patroni_url
    context.link(metric, Edge.MENTIONS, database, *([Sign.MAY_BE_REPLACED] if may_be_replaced else []))
    context.saw(database, outage.summary)
    return outage


def _reason_in(entries: list[LogEntry]) -> tuple[str | None, str | None]:
    own_words = [
        entry for entry in entries if entry.severity in ("LOG", "FATAL", "PANIC") and "statement: " not in entry.message
    ]
    for pattern, reason in _REASONS.items():
        if entry := next((entry for entry in reversed(own_words) if re.search(pattern, entry.message)), None):
            return reason, entry.message[:300] if "No space" in entry.message else without_values(entry.message)[:300]
    panic = next((entry for entry in own_words if entry.severity == "PANIC"), None)
    return ("it hit a PANIC error", panic.shown_message[:300]) if panic else (None, None)
