"""Whatever keeps vacuum from removing dead rows."""

from dataclasses import dataclass

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector
from monitor.connection import APPLICATION_NAME, Query
from monitor.history import Stream


@dataclass(frozen=True)
class Holder:
    type: str
    name: str
    database: str | None
    """None where it holds back every database."""
    age: int
    """In transactions."""
    began_at: float | None
    is_catalog_only: bool
    is_active: bool

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType(self.type), self.name)

    def holds_rows_of(self, database: str | None) -> bool:
        return not self.is_catalog_only and self.database in (None, database)


HORIZON = Stream("horizon", list[Holder])
HOLDERS_QUERY = Query("horizon_holders", Holder)


class HorizonCollector(Collector):
    name = "horizon"

    def collect(self, now: float) -> None:
        with self.target.server.read() as reader:
            holders = reader.rows(HOLDERS_QUERY, own=APPLICATION_NAME)
        self.target.history.append(HORIZON, now, holders)
