"""Whatever keeps vacuum from removing dead rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector, Target
from monitor.collectors.databases import DatabaseCollector
from monitor.db.connection import APPLICATION_NAME
from monitor.db.optional_views import OptionalViews
from monitor.db.reader import Query
from monitor.history.store import Stream
from monitor.signals import Metric

UNKNOWN_COMMIT_RATE = 10_000
FEEDBACK_SECONDS = 30
"""A standby reports its oldest snapshot every 10 s, so it always seems to hold that much."""
STALLED_SECONDS = 12
"""A standby whose snapshot has not moved for this long, while the primary went on, has missed such a report."""


@dataclass(frozen=True)
class Holder:
    type: str
    name: str
    database: str | None
    """None for one that belongs to no database."""
    age: int
    """In transactions."""
    began_at: float | None
    is_catalog_only: bool
    is_active: bool
    since: float = 0
    """For a standby, which gives no time, estimated from its age. 0 for a slot that nobody reads."""
    id_age: int = 0
    """Of its own transaction id, once it has written."""
    xmin: int = 0
    """0 for a transaction that has only an id, and no snapshot."""
    unmoved_seconds: float = 0
    """For how long a standby or a slot has been seen behind, at this xmin."""

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType(self.type), self.name)

    def is_routine_feedback(self, now: float) -> bool:
        return self.began_at is None and now - self.since < FEEDBACK_SECONDS and self.unmoved_seconds < STALLED_SECONDS

    def holds_rows_of(self, database: str | None) -> bool:
        return not self.is_catalog_only and (self.database in (None, database) or self.id_age > 0)

    def seen_from(self, database: str | None) -> "Holder":
        """A snapshot counts only in its own database. A transaction id is in the snapshots of every one."""
        return self if self.database in (None, database) else replace(self, age=self.id_age)


def holders_of(holders: Iterable[Holder], database: str | None) -> list[Holder]:
    """The oldest first. A writer comes before those whose snapshots only go back to it."""
    found = (holder.seen_from(database) for holder in holders if holder.holds_rows_of(database))
    return sorted(found, key=lambda holder: (-holder.age, -holder.id_age))


HORIZON = Stream("horizon", list[Holder])
HOLDERS_QUERY = Query("horizon_holders", Holder, is_shared=True)


class HorizonCollector(Collector):
    name = "horizon"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._views = OptionalViews(self.try_rows)
        self._first_seen: dict[tuple[Artifact, int], float] = {}

    def collect(self, now: float) -> None:
        with self.target.server.read() as reader:
            holders = self._views.rows(reader, HOLDERS_QUERY, own=APPLICATION_NAME)
        _, counted = self.target.history.latest(DatabaseCollector.stream()) or (0, [])
        rate = next((reading.value for reading in counted if reading.metric is Metric.COMMITS), UNKNOWN_COMMIT_RATE)
        behind = ((one.artifact, one.xmin) for one in holders if one.age and one.began_at is None)
        self._first_seen = {key: min(now, self._first_seen.get(key, now)) for key in behind}
        holders = [
            replace(one, unmoved_seconds=now - self._first_seen.get((one.artifact, one.xmin), now)) for one in holders
        ]
        self.target.history.append(HORIZON, now, [replace(one, since=_since(one, rate, now)) for one in holders])


def _since(holder: Holder, commits_per_second: float, now: float) -> float:
    if holder.began_at or not holder.is_active:
        return holder.began_at or 0
    return now - max(holder.age / max(1, commits_per_second), holder.unmoved_seconds)
