"""Where a standby's lag lies: in sending, the network, writing or replay."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from diagnosis.tools.context import ToolContext
from diagnosis.tools.replication.members import MemberSession, links_behind, recent, session_on
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.cluster.links import senders_to
from monitor.cluster.streaming import STREAMING, Receiver, Sender
from monitor.collectors.base import Target
from monitor.collectors.horizon import HORIZON
from monitor.collectors.replication import FRESH_SECONDS
from monitor.collectors.wal import MIN_LAG_BYTES, WAL, WalConsumer
from monitor.db.reader import Query
from monitor.errors import CannotSee

MOST = 0.5
IN_FLIGHT_BYTES = 2**18
"""Two of the sender's largest messages. With more on the way, the sender is waiting for the other end."""
RECENT_SAMPLES = 3
HELD_BY_READERS = re.compile(r"RecoveryConflict|relation|BufferPin")
_NO_LOWER_ON_A_STANDBY = (
    "max_connections",
    "max_worker_processes",
    "max_wal_senders",
    "max_prepared_transactions",
    "max_locks_per_transaction",
)

Stage = Literal["sending", "network", "writing", "network_or_writing", "replay"]
Reason = Literal["paused", "delayed", "conflict", "slow"]


class _Blocker(NamedTuple):
    pid: int


_BLOCKER_QUERY = Query("replay_blockers", _Blocker)


@dataclass(frozen=True)
class TooLowSetting:
    """One that a standby needs at least as high as its primary, and for which it has paused its replay."""

    name: str
    here: int
    on_primary: int


@dataclass(frozen=True)
class LagStage:
    stage: Stage
    unsent: float
    in_flight: float
    unflushed: float
    unreplayed: float
    member: str | None = None
    """The standby's target, if its end was measured too."""
    reason: Reason | None = None
    """For replay."""
    replay_wait: str = ""
    apply_delay: float = 0
    blocker: MemberSession | None = None
    holds_lock: bool = False
    """If not, the blocker is only known to have the oldest snapshot."""
    too_low: TooLowSetting | None = None

    @property
    def behind(self) -> float:
        return self.unsent + self.in_flight + self.unflushed + self.unreplayed

    @property
    def chain(self) -> tuple[str, ...]:
        standby = self.member or "the standby"
        match self.stage:
            case "sending":
                return "the WAL has not been sent", "the WAL sender is slow or stopped, though the way is free"
            case "network":
                return "the WAL that was sent has not arrived", f"the network is slow or cut: {standby} waits for data"
            case "writing":
                return "the WAL is not on the standby's disk yet", f"the WAL receiver on {standby} is slow to write it"
            case "network_or_writing":
                return ("the WAL that was sent is not confirmed: the network is slow, or the standby's writing is",)
        return f"the WAL waits for replay on {standby}", *self._replay_reason

    @property
    def _replay_reason(self) -> tuple[str, ...]:
        match self.reason:
            case "paused" if low := self.too_low:
                return "replay has paused itself", f"{low.name} is {low.here} there, and {low.on_primary} upstream"
            case "paused":
                return ("replay is paused there",)
            case "delayed":
                return (f"recovery_min_apply_delay is {units.duration(self.apply_delay)} there",)
            case "conflict" if self.blocker and self.holds_lock:
                return (f"replay waits for a lock that {self.blocker.who} holds",)
            case "conflict":
                oldest = f", and {self.blocker.who} has the oldest snapshot" if self.blocker else ""
                return (f"replay waits for queries there ({self.replay_wait}){oldest}",)
            case "slow":
                waits = "" if self.replay_wait == "replaying" else f", and was last seen in {self.replay_wait}"
                return (f"replay does not keep up, though nothing holds it{waits}",)
        return ()

    @property
    def sentence(self) -> str:
        sizes = (self.unsent, self.in_flight, self.unflushed, self.unreplayed)
        places = zip(sizes, ("not sent", "on the way", "not flushed", "not replayed"), strict=True)
        parts = ", ".join(f"{units.size(size)} is {place}" for size, place in places if size) or "nothing is left"
        ends = f"It is the target {self.member}. By both ends" if self.member else "By the sending end alone"
        return f"{ends}, {parts}." + (f" {self.blocker.sentence}" if self.blocker else "")


def locate_lag(context: ToolContext, follower: WalConsumer) -> LagStage | None:
    """For a standby of this server, or for this server itself if its upstream is a target."""
    target, cluster = context.target, context.description.cluster
    if follower.pid is None and follower.type == ArtifactType.SLOT:
        return None
    if follower.pid is None:
        upstream = target.fleet.get((cluster and cluster.upstream_of(target.config.name)) or "")
        standbys = [target]
    else:
        upstream = target
        standbys = [member for link, member in links_behind(context, follower.artifact) if not link.subscription]
    if upstream is None or not (sent := recent(context, upstream, STREAMING)):
        return None
    sent_at, sample = sent[-1]
    stages = []
    for standby in standbys:
        received = recent(context, standby, STREAMING)[-RECENT_SAMPLES:]
        if not received or (receiver := received[-1][1].receiver) is None:
            continue
        senders = senders_to(receiver, received[-1][0], sample, sent_at)
        if sender := min(senders, key=lambda one: abs((one.replayed or 0) - receiver.replayed), default=None):
            waits = [one.receiver.waits_for_data for _, one in received if one.receiver]
            stage = stage_of(sender, receiver, is_receiver_busy=sum(waits) <= MOST * len(waits))
            if follower.pid in (None, sender.pid):
                stages.append(
                    _with_replay_reason(context, replace(stage, member=standby.config.name), standby, upstream)
                )
    own = (stage_of(one, None) for one in sample.senders if one.pid == follower.pid and not one.is_logical)
    return next((stage for stage in stages or own if stage.behind >= MIN_LAG_BYTES), None)


def stage_of(sender: Sender, receiver: Receiver | None, *, is_receiver_busy: bool = False) -> LagStage:
    """A slow network or receiver fills the socket, and so stops the sender too. Slow replay stops nobody.

    Each end's figure can only be too old, so the later position counts.
    """
    written, flushed, replayed = (sender.written or 0, sender.flushed or 0, sender.replayed or 0)
    if receiver:
        written, flushed = max(written, receiver.written), max(flushed, receiver.flushed)
        replayed = max(replayed, receiver.replayed)
    gaps = (sender.ready - sender.sent, sender.sent - written, written - flushed, flushed - replayed)
    unsent, in_flight, unflushed, unreplayed = (max(0, gap) for gap in gaps)
    most = MOST * (unsent + in_flight + unflushed + unreplayed)
    stage: Stage = "sending"
    if unreplayed >= most:
        stage = "replay"
    elif unflushed >= most:
        stage = "writing"
    elif in_flight >= min(most, IN_FLIGHT_BYTES):
        stage = "network_or_writing" if receiver is None else "writing" if is_receiver_busy else "network"
    return LagStage(stage, unsent, in_flight, unflushed, unreplayed)


def _with_replay_reason(context: ToolContext, stage: LagStage, standby: Target, upstream: Target) -> LagStage:
    states = [wal.itself.state for _, wal in recent(context, standby, WAL)[-1:] if wal.itself]
    if stage.stage != "replay" or not states:
        return stage
    stage = replace(stage, replay_wait=states[0])
    if "pause" in stage.replay_wait:
        return replace(stage, reason="paused", too_low=_lower_than(upstream, standby, context.window.until))
    if stage.replay_wait == "RecoveryApplyDelay":
        delay = int(standby.setting("recovery_min_apply_delay", context.window.until) or 0) / 1000
        return replace(stage, reason="delayed", apply_delay=delay)
    if not HELD_BY_READERS.match(stage.replay_wait):
        return replace(stage, reason="slow")
    locking = _lock_holder(context, standby) if stage.replay_wait == "relation" else None
    holders = [h for _, own in recent(context, standby, HORIZON)[-1:] for h in own if h.type == ArtifactType.SESSION]
    # Replay waits only for snapshots in the database that it is changing, and does not say which that is.
    oldest = int(holders[0].name) if len({one.database for one in holders}) == 1 else None
    pid = locking or (oldest if stage.replay_wait == "RecoveryConflictSnapshot" else None)
    blocker = session_on(context, standby, pid) if pid else None
    return replace(stage, reason="conflict", blocker=blocker, holds_lock=bool(locking))


def _lower_than(upstream: Target, standby: Target, at: float) -> TooLowSetting | None:
    values = ((name, standby.setting(name, at), upstream.setting(name, at)) for name in _NO_LOWER_ON_A_STANDBY)
    known = (TooLowSetting(name, int(own), int(theirs)) for name, own, theirs in values if own and theirs)
    return next((one for one in known if one.here < one.on_primary), None)


def _lock_holder(context: ToolContext, standby: Target) -> int | None:
    """It is not recorded, so a past window has none."""
    if time.time() - context.window.until <= FRESH_SECONDS:
        with suppress(CannotSee), standby.server.read() as reader:
            return next((row.pid for row in reader.rows(_BLOCKER_QUERY)), None)
    return None
