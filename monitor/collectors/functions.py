"""The calls and time of each function, where track_functions is on."""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from monitor.collectors.base import PerDatabaseCollector, Target
from monitor.collectors.deltas import Deltas
from monitor.collectors.settings import TUNED_SETTINGS
from monitor.db.reader import Query
from monitor.history.store import Stream
from monitor.signals import Reading

FUNCTIONS_KEPT = 100


class FunctionCounters(NamedTuple):
    name: str
    oid: int
    calls: int
    seconds: float
    own_seconds: float
    """Without the functions that it calls."""


@dataclass(frozen=True)
class FunctionSlice:
    """The deltas of the busiest functions of one database."""

    database: str
    seconds: float
    functions: tuple[FunctionCounters, ...]


FUNCTIONS = Stream("functions", FunctionSlice)
_FUNCTIONS_QUERY = Query("function_counters", FunctionCounters)


class FunctionCollector(PerDatabaseCollector):
    name = "functions"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas: dict[str, Deltas[FunctionCounters]] = {}

    def collect(self, now: float, *, is_due: bool = False) -> list[Reading]:
        # It may be set for the server, a role or a database.
        if set(self.target.history.versions(TUNED_SETTINGS, now, beginning="track_functions").values()) <= {"none"}:
            self._deltas, self.blind_spots = {}, []
            return []
        self._deltas = {
            name: self._deltas.get(name) or Deltas(("calls", "seconds", "own_seconds"), key=attrgetter("oid"))
            for name in self.target.databases()
        }
        return super().collect(now, is_due=is_due)

    def read(self, database: str, now: float) -> list[Reading]:
        with self.target.server.read(database) as reader:
            totals = reader.rows(_FUNCTIONS_QUERY)
        if step := self._deltas[database].advance(now, totals, self.target.known_facts().started_at):
            busiest = sorted(step[1], key=lambda function: -function.seconds)[:FUNCTIONS_KEPT]
            self.target.history.append(FUNCTIONS, now, FunctionSlice(database, step[0], tuple(busiest)))
        return []
