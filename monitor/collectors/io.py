"""I/O by the kind of process, and the small caches (SLRUs) of subtransactions, multixacts and notifications."""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from monitor.collectors.base import Collector, Target
from monitor.collectors.deltas import Deltas
from monitor.db.reader import Query
from monitor.history.store import Stream

FIRST_VERSION_WITH_IO = 160000


class IoCounters(NamedTuple):
    backend_type: str
    object: str
    context: str
    reset_at: str | None
    reads: int
    writes: int
    fsyncs: int
    seconds: float


class SlruCounters(NamedTuple):
    name: str
    reset_at: str | None
    hits: int
    misses: int


@dataclass(frozen=True)
class IoSlice:
    """The deltas of the rows that moved."""

    seconds: float
    io: tuple[IoCounters, ...]
    caches: tuple[SlruCounters, ...]


IO = Stream("io", IoSlice)
_IO_QUERY = Query("io_counters", IoCounters)
_SLRU_QUERY = Query("slru_counters", SlruCounters)


class IoCollector(Collector):
    name = "io"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._io: Deltas[IoCounters] = Deltas(("reads", "writes", "fsyncs", "seconds"), key=lambda row: row[:3])
        self._caches: Deltas[SlruCounters] = Deltas(("hits", "misses"), key=attrgetter("name"))

    def collect(self, now: float) -> None:
        facts = self.target.known_facts()
        with self.target.server.read() as reader:
            caches = reader.rows(_SLRU_QUERY)
            io = reader.rows(_IO_QUERY) if facts.version_number >= FIRST_VERSION_WITH_IO else []
        epoch = (facts.started_at, *(row.reset_at for row in caches), *(row.reset_at for row in io[:1]))
        io_step, cache_step = self._io.advance(now, io, epoch), self._caches.advance(now, caches, epoch)
        if io_step and cache_step:
            self.target.history.append(IO, now, IoSlice(io_step[0], tuple(io_step[1]), tuple(cache_step[1])))
