"""The limits of a container or of the operating system that the server has reached, and who uses them up."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import fmean

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact
from monitor.collectors.log import RECENT_LOG_EVENT_SECONDS
from monitor.errors import CannotSee
from monitor.host.samples import HOST, Delay
from monitor.host.shortages import METRIC_OF, NEAR_LIMIT, SHORTAGES, SUBJECT_TYPES, Shortage, lacking_in
from monitor.logs.parse import LogEntry
from monitor.signals import Metric, Sign
from monitor.sql.redaction import shortened_sql
from monitor.workload.sessions import SESSIONS
from monitor.workload.statements import StatementLoad
from profiler.graph.artifact_graph import Edge
from profiler.window import Window

STEADY_SHARE = 0.5
"""Of the readings in which throttling must have delayed the server."""
MOST = 0.5
QUOTED_LENGTH = 160
KILL_SECONDS = 30
"""A kill is counted at the next reading, so this long after the log has it, at most."""
_KILLED = re.compile(r".*\(PID (\d+)\) was terminated by signal 9")
_RUNNING = "Failed process was running: "


@dataclass(frozen=True)
class KilledProcess:
    pid: int
    client: str | None
    statement: str | None
    """With no literals."""
    private_bytes: int | None

    @property
    def words(self) -> str:
        size = f", which was last seen with {units.size(self.private_bytes)} of its own" if self.private_bytes else ""
        who = f"the backend of {self.client} (pid {self.pid})" if self.client else f"the server's process {self.pid}"
        return who + size + (f", while it ran `{self.statement}`" if self.statement else "")


@dataclass(frozen=True)
class ReachedLimit:
    shortage: Shortage
    """As last seen. For throttling, with its mean figures."""
    is_steady: bool
    is_over: bool
    errors: int = 0
    """Log entries that it caused."""
    failed_statement: str | None = None
    killed: KilledProcess | None = None
    heaviest: Artifact | None = None
    """The query that takes most of the database's time, if it would be slow with no limit too."""
    slowed: tuple[Artifact, ...] = ()
    """The queries that are slow only for their waits."""
    server_cores: float | None = None

    @property
    def summary(self) -> str:
        one = self.shortage
        owner = f"the cgroup {one.subject.name}" + (", which contains the server's," if one.is_inherited else "")
        limit, used = one.limit or 0, one.used or 0
        waits = (
            f"Sessions wait {units.duration(one.delay.waiting)} for it for every {units.duration(one.delay.working)} "
            "of work."
        )
        match one.resource:
            case "cpu":
                uses = f" PostgreSQL uses {units.number(self.server_cores)} of them." if self.server_cores else ""
                share = units.percent(one.throttled_share)
                quota = f"The quota of {owner} is {limit:.3g} cores ({one.file})"
                return f"{quota}, and is used up in {share} of its time slices.{uses} {waits}"
            case "io":
                show, noun = (units.size, "") if "bps" in one.file else (units.number, " operations")
                verb = "read" if one.file.startswith("r") else "write"
                allowed = f"The I/O limit of {owner} lets it {verb} {show(limit)}{noun} a second ({one.file})"
                return f"{allowed}, and it is at {show(used)}. {waits}"
            case "memory":
                return (
                    f"The memory limit of {owner} is {units.size(limit)} ({one.file}), and {units.size(used)} is in "
                    "use, without the page cache."
                )
            case "oom_kill":
                victim = self.killed.words if self.killed else "a process in the server's cgroup"
                why = (
                    f"The memory limit of {owner} is {units.size(limit)} ({one.file})."
                    if limit
                    else "No memory limit can be seen from here, so the host or a group above it ran out."
                )
                if limit and not one.is_reached:
                    why += " It was not reached, so the host or a group above it ran out."
                return f"The kernel's OOM killer killed {victim}. {why}"
            case "processes":
                return f"The pids.max of {owner} is {limit:,.0f}, and it has {used:,.0f} processes.{self._logged}"
            case "inodes":
                return f"{used:,.0f} of the {limit:,.0f} inodes of {one.subject.name} are in use.{self._logged}"
            case "process_files":
                allowed = f" Each may have {limit:,.0f} open (ulimit -n)." if limit else ""
                return f"The server's processes run out of file handles.{allowed}{self._logged}"
            case "system_files":
                counted = f": {used:,.0f} of {limit:,.0f} are in use" if limit else ""
                return f"The host runs out of file handles (fs.file-max){counted}.{self._logged}"
        size = f", which has {units.size(limit)}," if limit else ""
        return f"/dev/shm{size} has no room for the shared memory that queries ask for.{self._logged}"

    @property
    def _logged(self) -> str:
        statement = f", as for `{self.failed_statement}`" if self.failed_statement else ""
        return f" The log has at least {units.counted(self.errors, 'failure')} for that{statement}." * bool(self.errors)


@dataclass(frozen=True)
class ReachedLimits(Observation):
    limits: tuple[ReachedLimit, ...]

    @property
    def summary(self) -> str:
        return " ".join(limit.summary for limit in self.limits)

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.GOVERNS: self.limits})


@tool(*SUBJECT_TYPES, needs=Sign.AT_A_LIMIT)
def inspect_limit(context: ToolContext, subject: Artifact) -> ReachedLimits:
    """Shows which limit of a cgroup or of the operating system was reached, and what that did to the sessions."""
    recorded = [(at, one) for at, sample in context.window.recorded(SHORTAGES) for one in sample]
    resources = dict.fromkeys(one.resource for _, one in recorded if one.subject == subject)
    if not resources:
        raise CannotSee("it reached no limit in the window")
    histories = ({at: one for at, one in recorded if (one.subject, one.resource) == (subject, r)} for r in resources)
    found = ReachedLimits(subject, tuple(_reached(context.window, seen) for seen in histories))
    context.saw(subject, found.summary)
    for limit in found.limits:
        if limit.heaviest:
            context.link(subject, Edge.RUNS, limit.heaviest, Sign.TAKES_TIME)
            context.link(limit.heaviest, Edge.GOVERNS, subject)
            context.saw(limit.heaviest)
    return found


def _reached(window: Window, seen: dict[float, Shortage]) -> ReachedLimit:
    last = seen[max(seen)]
    reads = sorted({at for at, reading in window.readings if reading.metric is METRIC_OF[last.resource]})
    if last.resource in ("cpu", "io"):
        # One reading without it may be a pause in the server's work.
        is_over, spanned = sum(at > max(seen) for at in reads) > 1, sum(min(seen) <= at <= max(seen) for at in reads)
        is_steady = len(seen) >= max(min(2, len(reads) - 1), STEADY_SHARE * spanned)
        return _with_queries(window, ReachedLimit(_mean(list(seen.values())), is_steady, is_over), seen.keys())
    at, worst = max(reversed(seen.items()), key=lambda pair: pair[1].reading)
    is_over = last.reading < NEAR_LIMIT or any(read > max(seen) for read in reads)
    log = window.log_since(window.since - RECENT_LOG_EVENT_SECONDS - KILL_SECONDS)
    errors = [entry for entry in log if lacking_in(entry.message) == last.resource]
    statement = next((shortened_sql(one.statement, QUOTED_LENGTH) for one in reversed(errors) if one.statement), None)
    killed = _killed(window, log, worst.happened_at or at) if last.resource == "oom_kill" else None
    return ReachedLimit(worst, True, is_over, len(errors), statement, killed)


def _mean(seen: list[Shortage]) -> Shortage:
    return replace(
        seen[-1],
        used=fmean(one.used or 0 for one in seen) or None,
        delay=Delay(fmean(one.delay.waiting for one in seen), fmean(one.delay.working for one in seen)),
        throttled_share=fmean(one.throttled_share for one in seen),
    )


def _with_queries(window: Window, limit: ReachedLimit, times: Collection[float]) -> ReachedLimit:
    """A query is judged by the time that it would take without its share of the waits."""
    delay = limit.shortage.delay
    working = delay.working / (delay.working + delay.waiting)

    def is_costly(statement: StatementLoad) -> bool:
        unthrottled = replace(
            statement,
            counted_seconds=working * statement.counted_seconds,
            load=working * statement.load,
            running_ages=[working * age for age in statement.running_ages],
            finished_durations=[working * seconds for seconds in statement.finished_durations],
        )
        return statement.is_wasteful or unthrottled.is_slow

    costly = [statement for statement in window.workload if is_costly(statement)]
    heaviest = next((statement for statement in costly if statement.share >= MOST), None)
    # The host is read just before the limits, so these are of the times when it was throttled.
    series = window.series(Metric.POSTGRES_CPU)
    cores = [value for at in times for value in [value for read_at, value in series if read_at <= at][-1:]]
    return replace(
        limit,
        heaviest=heaviest.artifact if heaviest else None,
        slowed=tuple(one.artifact for one in window.workload if not any(one is other for other in costly)),
        server_cores=fmean(cores) if cores else None,
    )


def _killed(window: Window, log: list[LogEntry], counted_at: float) -> KilledProcess | None:
    longest = max(KILL_SECONDS, counted_at - max(window.history.times(HOST, window.since, counted_at - 1), default=0))
    for entry in reversed(log):
        if entry.severity == "LOG" and (found := _KILLED.match(entry.message)) and counted_at - entry.at <= longest:
            pid, since = int(found[1]), entry.at - RECENT_LOG_EVENT_SECONDS
            sessions = (
                sample.by_pid.get(pid) for _, sample in reversed(window.history.read(SESSIONS, since, entry.at))
            )
            session = next(filter(None, sessions), None)
            uses = (use for _, host in reversed(window.history.read(HOST, since, entry.at)) for use in host.processes)
            text = entry.detail.removeprefix(_RUNNING) if entry.detail.startswith(_RUNNING) else ""
            return KilledProcess(
                pid,
                session.client if session else None,
                shortened_sql(text, QUOTED_LENGTH) or None,
                next((use.private_bytes for use in uses if use.pid == pid), None),
            )
    return None
