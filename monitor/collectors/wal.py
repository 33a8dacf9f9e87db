"""WAL, checkpoints, and how far behind the standbys and slots are."""

from dataclasses import dataclass

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector, Target
from monitor.collectors.deltas import Deltas
from monitor.connection import Query
from monitor.signals import Metric, Reading


@dataclass(frozen=True)
class _Position:
    written: float
    received: float | None


@dataclass(frozen=True)
class _WalReader:
    type: str
    name: str
    position: float


@dataclass(frozen=True)
class _Checkpoints:
    timed: int
    forced: int
    buffers: int


_POSITION_QUERY = Query("wal_position", _Position)
_READERS_QUERY = Query("wal_readers", _WalReader)
_BGWRITER_QUERY = Query("checkpoints_from_bgwriter", _Checkpoints)
_CHECKPOINTER_QUERY = Query("checkpoints_from_checkpointer", _Checkpoints)
_CHECKPOINT_RATES = {
    "timed": Metric.TIMED_CHECKPOINTS,
    "forced": Metric.FORCED_CHECKPOINTS,
    "buffers": Metric.CHECKPOINT_BUFFERS,
}


class WalCollector(Collector):
    name = "wal"
    metrics = (Metric.WAL_BYTES, Metric.REPLICATION_LAG, Metric.SLOT_RETAINED)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas: Deltas[_Position] = Deltas(("written",))

    def collect(self, now: float) -> list[Reading]:
        with self.target.server.read() as reader:
            (position,) = reader.rows(_POSITION_QUERY)
            followers = reader.rows(_READERS_QUERY)
        # Lag is in bytes, since by the clock a standby of an idle primary falls ever further behind.
        readings = [
            Reading(
                Metric.SLOT_RETAINED if follower.type == ArtifactType.SLOT else Metric.REPLICATION_LAG,
                max(0, position.written - follower.position),
                Artifact(ArtifactType(follower.type), follower.name),
            )
            for follower in followers
        ]
        if position.received is not None:
            readings.append(Reading(Metric.REPLICATION_LAG, max(0, position.received - position.written)))
        if step := self._deltas.advance(now, [position], self.target.known_facts().system_id):
            seconds, moved = step
            readings.append(Reading(Metric.WAL_BYTES, sum(row.written for row in moved) / seconds))
        return readings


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
        if not (step := self._deltas.advance(now, rows, facts.started_at)):
            return None
        seconds, moved = step
        return [
            Reading(metric, sum(getattr(row, name) for row in moved) / seconds)
            for name, metric in _CHECKPOINT_RATES.items()
        ]
