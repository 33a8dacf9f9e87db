"""Checkpoints and archiving."""

import statistics
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.resources.settings import SettingState, read_setting
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.archive import ARCHIVER, Archiver
from monitor.collectors.databases import DatabaseCollector
from monitor.collectors.disks import MOUNTS
from monitor.errors import CannotSee
from monitor.signals import Metric, Sign
from monitor.sql.redaction import without_values
from profiler.graph.artifact_graph import Edge

CHECKPOINT_METRICS = (Metric.FORCED_CHECKPOINTS, Metric.WAL_TURNOVER)
RECENT_READINGS = 5
UNCOUNTED_WAL_FACTOR = 3
"""Commits and vacuum write WAL that no statement is charged for."""
NOTABLE_LOAD = 0.1
"""In sessions. A statement this busy with no finished call may be writing WAL that is not counted yet."""
MAX_WANTED_SECONDS = 900
"""Checkpoints this far apart do no harm, however long checkpoint_timeout is."""


@dataclass(frozen=True)
class Checkpoints(Observation):
    forced: float
    """Begun ahead of schedule in the window."""
    warned: int
    """Times that the server has lately logged them as too frequent."""
    wal_per_second: float
    budget_bytes: float
    free_bytes: float | None
    by_statement: Artifact | None
    """A CHECKPOINT that a client sends."""
    setting: SettingState
    warning_seconds: float
    """checkpoint_warning: the server itself calls closer checkpoints too frequent."""
    wanted_seconds: float
    """checkpoint_timeout, within a limit."""
    completion_target: float

    @property
    def wal_between(self) -> float:
        """The WAL that forces a checkpoint, as the server calculates it."""
        return self.budget_bytes / (1 + self.completion_target)

    @property
    def spacing(self) -> float:
        """The seconds between checkpoints that this much WAL makes."""
        return self.wal_between / max(1, self.wal_per_second)

    @property
    def summary(self) -> str:
        seen = f"{units.counted(self.forced, 'checkpoint')} started ahead of schedule."
        return (
            f"{'The log warns of frequent checkpoints.' if self.warned > self.forced else seen} "
            f"The server writes {units.size(self.wal_per_second)} of WAL a second. With a max_wal_size of "
            f"{units.size(self.budget_bytes)}, that forces a checkpoint every {units.duration(self.spacing)}."
        )

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.WRITES_HEAVILY: self.forced or self.warned})


@dataclass(frozen=True)
class ArchiverState(Observation):
    archiver: Archiver
    setting: Artifact
    is_unset: bool
    is_stuck: bool
    logged: str | None
    printed: str | None = None
    """The reason that the command itself gave."""
    is_moving: bool = True
    """A file was archived within the window."""

    @property
    def summary(self) -> str:
        archiver = self.archiver
        how = "fails" if archiver.is_last_try_failed else "is empty" if self.is_unset else "does not keep up"
        logged = f" The log says: {self.logged}." if self.logged else ""
        logged += f" The command says: {self.printed}." if self.printed else ""
        waiting = f"{units.counted(archiver.waiting_files, 'WAL file')} waiting"
        waiting += f", the oldest for {units.duration(archiver.waited_seconds)}"
        return f"{self.setting.name} {how if self.is_stuck else 'works again'}: {waiting}.{logged}"

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.STALLS: self.is_stuck})


@tool(ArtifactType.METRIC)
def inspect_checkpoints(context: ToolContext, metric: Artifact) -> Checkpoints:
    """Shows how often checkpoints are forced, and whether the WAL written against max_wal_size accounts for that."""
    window = context.window
    reads = window.history.times(DatabaseCollector.stream(), window.since, window.until)
    pause = (window.until - window.recorded_since) / max(1, len(reads))
    rates = [value for _, value in window.series(Metric.WAL_BYTES)][-RECENT_READINGS:]
    rate = statistics.fmean(rates or [0])
    # A forced switch skips the rest of its segment, which is no writing. The statements' own count leaves that out.
    if window.workload and all(statement.calls for statement in window.workload if statement.load >= NOTABLE_LOAD):
        counted = [statement.wal_bytes / statement.seconds for statement in window.workload if statement.calls]
        rate = min(rate, UNCOUNTED_WAL_FACTOR * sum(counted)) if counted else rate
    found = Checkpoints(
        metric,
        sum(max(1, round(rate * pause)) for _, rate in window.series(Metric.FORCED_CHECKPOINTS) if rate),
        sum("checkpoints are occurring too frequently" in entry.message for entry in window.recent_log),
        rate,
        context.size.max_wal_bytes,
        next((m.free_bytes for _, mounts in window.recorded(MOUNTS)[-1:] for m in mounts if "WAL" in m.holds), None),
        next((s.artifact for s in window.workload if s.command == "CHECKPOINT" and s.calls > 1), None),
        read_setting(context, setting_artifact("max_wal_size")),
        int(context.setting("checkpoint_warning") or 0) or 30,
        min(MAX_WANTED_SECONDS, int(context.setting("checkpoint_timeout") or 300)),
        float(context.setting("checkpoint_completion_target") or 0.9),
    )
    context.saw(metric, found.summary)
    governing = found.by_statement or setting_artifact("max_wal_size")
    context.link(metric, Edge.GOVERNS, governing)
    context.saw(governing)
    return found


@tool(ArtifactType.METRIC)
def inspect_archiver(context: ToolContext, metric: Artifact) -> ArchiverState:
    """Shows whether WAL archiving fails or falls behind now, and what the log says of it."""
    window = context.window
    if not (samples := window.recorded(ARCHIVER)):
        raise CannotSee("archiving is off")
    setting = setting_artifact("archive_library" if context.setting("archive_library") else "archive_command")
    failures = [entry for entry in reversed(window.recent_log) if entry.message.startswith("archive command")]
    is_stuck = any(value for _, value in window.series(Metric.ARCHIVE_STUCK)[-2:]) and samples[-1][1].waiting_files > 0
    found = ArchiverState(
        metric,
        samples[-1][1],
        setting,
        not context.setting(setting.name),
        is_stuck,
        next((without_values(one.message) for one in failures), None),
        next((one.context for one in failures if one.context), None),
        samples[-1][1].archived > samples[0][1].archived,
    )
    context.saw(metric)
    context.link(metric, Edge.GOVERNS, setting)
    context.saw(setting, found.summary)
    return found
