"""What history holds for one stretch of time."""

from dataclasses import dataclass
from functools import cached_property

from monitor.artifacts import Artifact
from monitor.collectors.host import HOST, HostSample
from monitor.collectors.log import LOG
from monitor.history import History
from monitor.logs.parse import LogEntry
from monitor.sessions import SESSIONS, LockQueue, SessionSample
from monitor.signals import Reading
from monitor.watcher import COLLECTORS
from monitor.workload import MAX_SESSION_SAMPLES, StatementLoad, workload_of

MAX_READINGS = 900
LOG_DELAY_SECONDS = 120
"""An entry is recorded when it is read, which is after it was written."""


@dataclass(frozen=True)
class QueueHistory:
    """One holder's queue, at its worst and as last seen."""

    worst: LockQueue
    worst_sample: SessionSample
    last: LockQueue
    last_sample: SessionSample
    last_seen_at: float


@dataclass(frozen=True)
class Window:
    history: History
    since: float
    until: float

    @cached_property
    def samples(self) -> list[tuple[float, SessionSample]]:
        return self.history.read(SESSIONS, self.since, self.until, at_most=MAX_SESSION_SAMPLES)

    @cached_property
    def workload(self) -> list[StatementLoad]:
        return workload_of(self.history, [sample for _, sample in self.samples], self.since, self.until)

    def statement(self, query: Artifact) -> StatementLoad | None:
        return next((s for s in self.workload if query in (s.artifact, *s.aliases)), None)

    @cached_property
    def readings(self) -> list[tuple[float, Reading]]:
        return read_metrics(self.history, self.since, self.until, MAX_READINGS)

    @cached_property
    def queues(self) -> dict[Artifact, QueueHistory]:
        found: dict[Artifact, QueueHistory] = {}
        for at, sample in self.samples:
            for queue in sample.queues:
                known = found.get(queue.holder)
                if known and len(known.worst.waiters) > len(queue.waiters):
                    found[queue.holder] = QueueHistory(known.worst, known.worst_sample, queue, sample, at)
                else:
                    found[queue.holder] = QueueHistory(queue, sample, queue, sample, at)
        return found

    @cached_property
    def log(self) -> list[LogEntry]:
        batches = self.history.read(LOG, self.since, self.until + LOG_DELAY_SECONDS)
        return [entry for _, entries in batches for entry in entries if self.since <= entry.at <= self.until]

    @cached_property
    def host(self) -> list[HostSample]:
        return [sample for _, sample in self.history.read(HOST, self.since, self.until, at_most=MAX_SESSION_SAMPLES)]


def read_metrics(history: History, since: float, until: float, at_most: int) -> list[tuple[float, Reading]]:
    """`at_most` is for each collector."""
    return [
        (at, reading)
        for collector in COLLECTORS
        for at, readings in history.read(collector.stream(), since, until, at_most=at_most)
        for reading in readings
    ]
