"""WAL, checkpoints, and how far behind the standbys and slots are."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from monitor.artifacts import Artifact, ArtifactType
from monitor.cluster.links import Link, stored_links, upstreams_of
from monitor.collectors.base import Collector, Target
from monitor.collectors.deltas import Deltas
from monitor.db.reader import Query, Reader
from monitor.history.store import History, Stream
from monitor.signals import Metric, Reading, readings_for

MIN_LAG_BYTES = 2**14
"""An idle primary still writes a record now and then, which a standby reports late."""
RECENT_PROMOTION_SECONDS = 900
POSITIONS_KEPT = 1000
FIRST_TIMELINE = "00000001"
_DEFAULT_BUDGET = 2**30
CUT_OFF = "cut off"
_FRESH_SECONDS = 60
_LAST_SEEN = "sighting"
"""The kind of version that remembers the last hour in which there was a standby."""


@dataclass(frozen=True)
class WalConsumer:
    """A standby or a slot. On a standby, the server itself is one."""

    type: str
    name: str
    position: float
    received: float | None
    state: str
    """For a slot, physical or logical."""
    pid: int | None
    """Of its WAL sender. 0 for a standby that is known only as a target, since it is cut off."""
    reported_delay: float
    behind_bytes: float = 0
    delay: float = 0

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType(self.type), self.name)

    @property
    def is_connected_standby(self) -> bool:
        return self.type == ArtifactType.STANDBY and self.pid != 0


@dataclass(frozen=True)
class WalSample:
    followers: tuple[WalConsumer, ...]
    budget_bytes: float
    promoted_at: float | None
    sees_standbys: bool = True

    @property
    def itself(self) -> WalConsumer | None:
        """None on a primary."""
        return next((one for one in self.followers if one.type == ArtifactType.STANDBY and one.pid is None), None)


class _Position(NamedTuple):
    written: float
    received: float | None
    replay_state: str | None
    is_streaming: bool


@dataclass(frozen=True)
class _Moment:
    at: float


class _AuroraReader(NamedTuple):
    name: str
    delay: float


class _Checkpoints(NamedTuple):
    timed: int
    forced: int
    buffers: int


WAL = Stream("wal", WalSample)
_POSITION_QUERY = Query("wal_position", _Position)
_REPLAY_QUERY = Query("wal_replay", _Position)
_STANDBYS_QUERY = Query("wal_standbys", WalConsumer)
_SLOTS_QUERY = Query("wal_slots", WalConsumer)
_AURORA_QUERY = Query("aurora_readers", _AuroraReader)
_TIMELINE_QUERY = Query("timeline_start", _Moment)
_BGWRITER_QUERY = Query("checkpoints_from_bgwriter", _Checkpoints)
_CHECKPOINTER_QUERY = Query("checkpoints_from_checkpointer", _Checkpoints)
_CHECKPOINT_RATES = {
    "timed": Metric.TIMED_CHECKPOINTS,
    "forced": Metric.FORCED_CHECKPOINTS,
    "buffers": Metric.CHECKPOINT_BUFFERS,
}


def last_standby_seen(history: History) -> float:
    return float(history.version(_LAST_SEEN, "standby", math.inf) or -math.inf)


def own_standby_name(target: Target, now: float) -> str:
    return target.setting("cluster_name", now) or "walreceiver"


class WalCollector(Collector):
    name = "wal"
    metrics = (
        Metric.WAL_BYTES,
        Metric.WAL_TURNOVER,
        Metric.REPLICATION_LAG,
        Metric.REPLICATION_DELAY,
        Metric.SLOT_RETAINED,
        Metric.SLOT_OVER_BUDGET,
        Metric.JUST_PROMOTED,
    )

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas: Deltas[_Position] = Deltas(("written",))
        self._newest: deque[tuple[float, float]] = deque(maxlen=POSITIONS_KEPT)
        self._cut_off_since: float | None = None
        self._timeline_starts: dict[str | None, float | None] = {None: None, FIRST_TIMELINE: None}

    def collect(self, now: float) -> list[Reading] | None:
        facts = self.target.known_facts()
        with self.target.server.read() as reader:
            query = _REPLAY_QUERY if facts.is_standby else _POSITION_QUERY
            positions = self.try_rows(reader, query, "The WAL position, and so replica lag and slots,")
            # Without pg_monitor the standbys' positions are NULL.
            standbys = self.try_rows(reader, _STANDBYS_QUERY, "The standbys") if facts.can_monitor else None
            slots = self.try_rows(reader, _SLOTS_QUERY, "The replication slots")
            knows_promotion = facts.is_standby or (
                facts.is_timeline_known and self._find_timeline_start(reader, facts.timeline)
            )
            is_aurora = self.target.managed_by == "aurora"
            delays = self.try_rows(reader, _AURORA_QUERY, "The lag of Aurora's readers") if is_aurora else []
        if provider := self.target.provider:
            standbys = standbys and [one for one in standbys if not provider.owns(one.artifact)]
            slots = slots and [one for one in slots if provider.has_wal_on_disk or not provider.owns(one.artifact)]
        of_aurora = [
            Reading(Metric.REPLICATION_DELAY, s, Artifact(ArtifactType.STANDBY, name)) for name, s in delays or ()
        ]
        if not positions:
            has_no_standby = standbys == [] and delays is not None and (is_aurora or not facts.is_standby)
            return [*of_aurora, *_with_no_position(has_no_slot=slots == [], has_no_standby=has_no_standby)] or None
        (position,) = positions
        newest = max(position.written, position.received or 0)
        self._newest.append((now, newest))
        # Standbys without an application_name share one name. The one furthest behind represents them.
        readers = sorted([*(standbys or ()), *(slots or ())], key=lambda one: -one.position)
        consumers = [self._measured(one, newest, now) for one in {one.artifact: one for one in readers}.values()]
        itself = self._itself(position, newest, now) if facts.is_standby else None
        self.target.is_cut_off = itself is not None and itself.state == CUT_OFF
        consumers += [] if self.target.is_cut_off else self._cut_off_below(consumers, newest, now)
        consumers += [itself] if itself else []
        budget = int(self.target.setting("max_wal_size", now) or 0) * 2**20
        promoted_at = self._timeline_starts.get(facts.timeline)
        sample = WalSample(tuple(consumers), budget or _DEFAULT_BUDGET, promoted_at, standbys is not None)
        self.target.history.append(WAL, now, sample)
        subscribers = {slot.pid for slot in slots or () if slot.state == "logical"}
        if any(standby.pid not in subscribers for standby in standbys or ()):
            hours_end = str(math.ceil(now / 3600) * 3600)
            self.target.history.keep_version(_LAST_SEEN, "standby", now, hours_end, is_only=True)

        readings = []
        if slots is not None:
            kept = {one.artifact: one.behind_bytes for one in consumers if one.type == ArtifactType.SLOT}
            readings += readings_for(Metric.SLOT_RETAINED, kept)
            if budget:
                readings += readings_for(Metric.SLOT_OVER_BUDGET, {slot: size / budget for slot, size in kept.items()})
        behind = [consumer for consumer in consumers if consumer.type == ArtifactType.STANDBY]
        readings += of_aurora
        if behind or (standbys is not None and delays is not None):
            readings += readings_for(Metric.REPLICATION_LAG, {one.artifact: one.behind_bytes for one in behind})
            readings += readings_for(Metric.REPLICATION_DELAY, {one.artifact: one.delay for one in behind})
        if knows_promotion:
            is_new = promoted_at is not None and now - promoted_at <= RECENT_PROMOTION_SECONDS
            promoted = {Artifact(ArtifactType.DATABASE, self.target.home_database): 1} if is_new else {}
            readings += readings_for(Metric.JUST_PROMOTED, promoted)
        if (step := self._deltas.advance(now, [position], facts.system_id)) and not self._deltas.was_reset:
            rate = sum(row.written for row in step[1]) / step[0]
            readings.append(Reading(Metric.WAL_BYTES, rate))
            readings += [Reading(Metric.WAL_TURNOVER, 60 * rate / budget)] if budget else []
        return readings

    def _find_timeline_start(self, reader: Reader, timeline: str | None) -> bool:
        """Looks up when the timeline began, once. False if that cannot be done."""
        if timeline not in self._timeline_starts:
            if (starts := self.try_rows(reader, _TIMELINE_QUERY, "The last promotion", timeline=timeline)) is None:
                return False
            self._timeline_starts[timeline] = starts[0].at if starts else None
        return True

    def _measured(self, consumer: WalConsumer, newest: float, now: float) -> WalConsumer:
        """The delay runs from when WAL that is still unreplayed was first there, so an idle primary makes none."""
        behind = max(0, newest - consumer.position)
        ahead_since = next((at for at, seen in self._newest if seen - consumer.position >= MIN_LAG_BYTES), None)
        delay = 0 if ahead_since is None else max(now - ahead_since, consumer.reported_delay)
        return replace(consumer, behind_bytes=behind, delay=delay)

    def _cut_off_below(self, connected: list[WalConsumer], newest: float, now: float) -> list[WalConsumer]:
        """The targets that follow this server, directly or not, and receive nothing. It has no row for them."""
        found = {}
        for member in (one for one in self.target.fleet.values() if one.is_cut_off):
            read_at, theirs = member.history.latest(WAL, now) or (0, None)
            chain = upstreams_of(member.config.name, lambda name: self._links_of(name, now))
            is_below = self.target.config.name in [link.upstream for link in chain]
            if is_below and theirs and (own := theirs.itself) and now - read_at <= _FRESH_SECONDS:
                behind = max(0, newest - own.position)
                seen = replace(own, name=chain[0].name, pid=0, behind_bytes=behind, delay=own.delay if behind else 0)
                found[seen.artifact] = seen
        return [one for artifact, one in found.items() if artifact not in {other.artifact for other in connected}]

    def _links_of(self, name: str, now: float) -> list[Link]:
        """A promoted standby keeps its link for a while, but follows nobody."""
        member = self.target.fleet.get(name)
        return stored_links(member.history, now) if member and member.facts and member.facts.is_standby else []

    def _itself(self, position: _Position, newest: float, now: float) -> WalConsumer:
        name = own_standby_name(self.target, now)
        state = position.replay_state or ""
        itself = WalConsumer(ArtifactType.STANDBY, name, position.written, position.received, state, None, 0)
        itself = self._measured(itself, newest, now)
        if position.is_streaming or not self.target.setting("primary_conninfo", now):
            self._cut_off_since = None
            return itself
        self._cut_off_since = self._cut_off_since or now
        return replace(itself, state=CUT_OFF, delay=max(itself.delay, now - self._cut_off_since))


def _with_no_position(*, has_no_slot: bool, has_no_standby: bool) -> list[Reading]:
    """What does not exist is not behind."""
    known = [Metric.SLOT_RETAINED, Metric.SLOT_OVER_BUDGET] if has_no_slot else []
    known += [Metric.REPLICATION_LAG, Metric.REPLICATION_DELAY] if has_no_standby else []
    return [Reading(metric, 0) for metric in known]


class CheckpointCollector(Collector):
    name = "checkpoints"
    metrics = tuple(_CHECKPOINT_RATES.values())

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas: Deltas[_Checkpoints] = Deltas(tuple(_CHECKPOINT_RATES))

    def collect(self, now: float) -> list[Reading] | None:
        facts = self.target.known_facts()
        with self.target.server.read() as reader:
            rows = reader.rows(_CHECKPOINTER_QUERY if facts.has_checkpointer_view else _BGWRITER_QUERY)
        if not (step := self._deltas.advance(now, rows, facts.started_at)) or self._deltas.was_reset:
            return None
        seconds, moved = step
        return [
            Reading(metric, sum(getattr(row, name) for row in moved) / seconds)
            for name, metric in _CHECKPOINT_RATES.items()
        ]
