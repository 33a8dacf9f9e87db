"""Standbys, replication slots and recovery conflicts."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.replication.consumers import FarConsumer, consumer_behind
from diagnosis.tools.replication.cut_off import CutOff, why_cut_off
from diagnosis.tools.replication.lag import HELD_BY_READERS, LagStage, TooLowSetting, locate_lag
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.wal import WAL, WalConsumer
from monitor.errors import CannotSee
from monitor.signals import Metric, Sign
from monitor.sql.identity import fingerprint
from monitor.sql.redaction import shown_sql
from profiler.graph.artifact_graph import Edge

OVER_BUDGET = 1.5
"""Times max_wal_size. The server keeps up to about that much WAL anyway."""
LONG_READ_SECONDS = 1
"""A shorter query is over before replay has waited noticeably."""
SOCKET_BYTES = 2**25
"""More than the buffers on the way to a consumer hold."""
PAUSE_SECONDS = 86_400
"""How far back the log is searched for the reason of a pause."""
_TOO_LOW = re.compile(r"(\w+) = (\d+) is a lower setting than on the primary server, where its value was (\d+)")


@dataclass(frozen=True)
class ReplicationProgress(Observation):
    follower: WalConsumer
    """As last seen."""
    budget_bytes: float
    is_moving: bool
    gained_bytes: float
    """On the primary, during the window. Below zero it loses ground."""
    is_this_server: bool
    too_low: TooLowSetting | None = None
    receives_all: bool = False
    """A logical consumer has been sent far more than it has confirmed, and so has not stopped reading."""
    stage: LagStage | None = None
    consumer: FarConsumer | None = None
    """The target at the other end, where that is down or its subscription is stuck."""
    cut_off: CutOff | None = None

    @property
    def never_confirms(self) -> bool:
        return self.receives_all and not self.is_moving

    @property
    def waits_for_readers(self) -> bool:
        return self.is_this_server and HELD_BY_READERS.match(self.follower.state) is not None

    @property
    def summary(self) -> str:
        return " ".join([self._position, *(one.sentence for one in (self.stage, self.consumer, self.cut_off) if one)])

    @property
    def _position(self) -> str:
        one, behind = self.follower, units.size(self.follower.behind_bytes)
        moving = "is advancing" if self.is_moving else "is not advancing"
        if self.subject.type is ArtifactType.SLOT:
            reader = f"its consumer (pid {one.pid}) is connected" if one.pid else "nothing is connected to it"
            budget = units.size(self.budget_bytes)
            kept = f"The {one.state} slot {one.name} keeps {behind} of WAL (max_wal_size is {budget})."
            return f"{kept} It {moving}, and {reader}."
        if self.never_confirms:
            return f"The logical consumer {one.name} has been sent everything, and has not confirmed the last {behind}."
        unreplayed = (one.received or one.position) - one.position
        stage = (
            "has been received, and is waiting to be replayed"
            if unreplayed > one.behind_bytes / 2
            else "has not been received yet"
        )
        lag = f"The standby {one.name} is {units.duration(one.delay)} and {behind} behind"
        return f"{lag}, and {moving} (state: {one.state})." + (
            "" if self.stage or self.cut_off else f" Most of that WAL {stage}."
        )

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if(
            {
                Sign.STALLS: self.follower.behind_bytes or self.follower.delay,
                Sign.WAITS_FOR_LOCK: self.waits_for_readers,
            }
        )


@dataclass(frozen=True)
class RecoveryConflicts(Observation):
    count: int
    reason: str | None
    """The server's own words."""
    blamed: Artifact | None
    """The statement that was cancelled or is in the way, or else the setting that decides."""
    holds_up_replay: bool

    @property
    def summary(self) -> str:
        if self.holds_up_replay and not self.count:
            return "WAL replay is waiting for a query on this standby."
        times = f", {self.count} times" if self.count > 1 else ""
        reason = f" The log says: {self.reason}" if self.reason else ""
        return f"WAL replay has cancelled queries on this standby{times}.{reason}"

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.STALLS: self.blamed})


@tool(ArtifactType.STANDBY, ArtifactType.SLOT)
def inspect_follower(context: ToolContext, artifact: Artifact) -> ReplicationProgress:
    """Shows how far behind a standby or slot is, whether it advances, and whether sending or replay lags."""
    seen = [(wal, one) for _, wal in context.window.recorded(WAL) for one in wal.followers if one.artifact == artifact]
    if not seen:
        raise CannotSee("it was not there in the window")
    (wal, last), earlier = seen[-1], seen[max(0, len(seen) - 3)][1]
    is_this_server = artifact.type is ArtifactType.STANDBY and last.pid is None
    gained = earlier.behind_bytes - last.behind_bytes
    found = ReplicationProgress(
        artifact, last, wal.budget_bytes, last.position > earlier.position, gained, is_this_server
    )
    if last.pid and any((one.pid, one.state) == (last.pid, "logical") for one in wal.followers):
        found = replace(found, receives_all=_is_sent_all(context, last))
    found = replace(found, stage=locate_lag(context, last), consumer=consumer_behind(context, artifact))
    found = replace(found, cut_off=why_cut_off(context, last))
    context.saw(artifact, found.summary)
    if is_this_server and "pause" in last.state and (too_low := _too_low_setting(context)):
        context.link(artifact, Edge.GOVERNS, setting := setting_artifact(too_low.name))
        context.saw(setting, f"It is {too_low.here} here, and {too_low.on_primary} on the primary.")
        return replace(found, too_low=too_low)
    return found


def _is_sent_all(context: ToolContext, consumer: WalConsumer) -> bool:
    unsent = "SELECT (pg_current_wal_lsn() - sent_lsn)::float8 FROM pg_stat_replication WHERE pid = %s"
    with suppress(CannotSee), context.server(None) as reader:
        for (behind,) in reader.run(unsent, (consumer.pid,)):
            return behind is not None and consumer.behind_bytes > 10 * behind + SOCKET_BYTES
    return False


def _too_low_setting(context: ToolContext) -> TooLowSetting | None:
    for entry in reversed(context.window.log_since(context.window.until - PAUSE_SECONDS)):
        if (found := _TOO_LOW.match(entry.detail)) and int(context.setting(found[1])) < int(found[3]):
            return TooLowSetting(found[1], int(found[2]), int(found[3]))
    return None


@tool(ArtifactType.METRIC, ArtifactType.STANDBY)
def read_recovery_conflicts(context: ToolContext, artifact: Artifact) -> RecoveryConflicts:
    """On a standby, finds the statement that replay cancels or waits for."""
    window = context.window
    logged = [entry for entry in window.recent_log if "conflict with recovery" in entry.message]
    states = [one.state for _, wal in window.recorded(WAL)[-1:] for one in wal.followers if one.pid is None]
    holds_up_replay = any(map(HELD_BY_READERS.match, states))
    count = len(logged) or int(window.peak(Metric.RECOVERY_CONFLICTS) > 0)
    context.saw(artifact)
    if not count and not holds_up_replay:
        return RecoveryConflicts(artifact, 0, None, None, False)

    cancelled = {fingerprint(entry.statement) for entry in logged if entry.statement}
    readers = [s for _, sample in window.samples for s in sample.sessions if s.is_client and s.query_key]
    ages = Counter[Artifact]()
    for reader in readers:
        if fingerprint(reader.query) in cancelled or (
            not cancelled and reader.transaction_seconds >= LONG_READ_SECONDS
        ):
            ages[reader.statement] += 1
    statement = next(filter(None, (window.statement(query) for query, _ in ages.most_common())), None)
    reason = logged[-1].detail if logged else None
    is_for_rows = not holds_up_replay and (reason is None or "row versions" in reason)
    setting = setting_artifact("hot_standby_feedback" if is_for_rows else "max_standby_streaming_delay")
    found = RecoveryConflicts(artifact, count, reason, statement.artifact if statement else setting, holds_up_replay)
    if statement:
        context.link(artifact, Edge.BLOCKS, statement.artifact)
        context.saw(statement.artifact, f"{found.summary} SQL: {shown_sql(statement.text)}")
    else:
        context.link(artifact, Edge.GOVERNS, setting)
        context.saw(setting, f"{found.summary} It is {context.setting(setting.name)}.")
    return found
