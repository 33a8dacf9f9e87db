"""Did a fix make any other statement worse?"""

import math
import statistics
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.statements import StatementCollector
from monitor.watcher import Watcher
from monitor.workload.statements import STATEMENTS, StatementCounters

SLICE_SECONDS, SLICES, CONFIRMING_SLICES = 1.0, 3, 4
MIN_SLICES, MIN_CALLS = 2, 4
TOLERATED = 1.1
STANDARD_ERRORS = 3
NOTICEABLE_SECONDS, NOTICEABLE_LOAD = 0.0002, 0.05
"""Less than a round trip for each call, and a twentieth of a core in all, is lost in the noise that a client sees."""
UNEXPLAINED, UNEXPLAINED_SECONDS = 3, 0.002
"""A statement that does no more work may just be slowed by other load on the host, unless it slows this much."""
STUCK, STUCK_SECONDS = 10, 1


@dataclass(frozen=True)
class Timings:
    """One statement's counters over several intervals. Time and work are per row if a call has several rows."""

    slices: list[StatementCounters]

    def _total(self, counter: str) -> float:
        return float(sum(getattr(one, counter) for one in self.slices))

    @property
    def is_known(self) -> bool:
        return len(self.slices) >= MIN_SLICES and self._total("calls") >= MIN_CALLS

    @property
    def latency(self) -> float:
        return self._total("seconds") / self._total("calls")

    @property
    def work(self) -> float:
        touched = sum(map(self._total, ("blocks", "temp_blocks", "wal_records")))
        return touched / max(self._total("calls"), self._total("rows"))

    @property
    def times(self) -> list[float]:
        return [one.seconds / max(one.calls, one.rows) for one in self.slices]

    def is_worse_than(self, before: "Timings", span: float) -> bool:
        if not (self.is_known and before.is_known):
            return False
        noise = math.sqrt(sum(statistics.variance(timings.times) / len(timings.slices) for timings in (self, before)))
        now, then = statistics.median(self.times), statistics.median(before.times)
        added = self.latency - before.latency
        is_noticeable = added >= NOTICEABLE_SECONDS or added * self._total("calls") / span >= NOTICEABLE_LOAD
        is_explained = self.work > TOLERATED * before.work or (
            now >= UNEXPLAINED * then and added >= UNEXPLAINED_SECONDS
        )
        return now > TOLERATED * then and now - then > STANDARD_ERRORS * noise and is_noticeable and is_explained


class WorkloadWatch:
    """Compares the other statements before and after a fix. It reuses the samples that a meter takes meanwhile."""

    def __init__(self, watcher: Watcher, stop: threading.Event) -> None:
        self._watcher, self._stop = watcher, stop
        self._before: dict[Artifact, Timings] = {}
        self._since = math.inf

    @property
    def can_see(self) -> bool:
        return self._watcher.target.statements_home is not None

    @property
    def has_baseline(self) -> bool:
        return any(timings.is_known for timings in self._before.values())

    def begin(self) -> None:
        """Starts a period of measurement: call it once before the fix, and once after."""
        self._watcher.collect(StatementCollector)
        self._since = time.time()

    def take_baseline(self) -> None:
        self._before = self._collect(SLICES)

    def recall(self, since: float, until: float) -> None:
        self._before = self._read(since, until)

    def harm(self) -> str | None:
        """What looks worse at first must still do so after a longer look."""
        if not self.has_baseline or not self._worse(SLICES):
            return None
        return self._worse(CONFIRMING_SLICES + math.ceil((time.time() - self._since) / SLICE_SECONDS))

    def _worse(self, slices: int) -> str | None:
        current, span = self._collect(slices), time.time() - self._since
        for query, timings in current.items():
            if (before := self._before.get(query)) and timings.is_worse_than(before, span):
                return (
                    f"{query.id} went from {units.duration(before.latency)} to {units.duration(timings.latency)} a call"
                )
        for session in self._watcher.sessions_now().sessions:
            before, age = self._before.get(session.statement), session.query_seconds
            # pg_stat_statements does not count a call that never completes.
            is_stuck = (
                session.is_active and session.wait_type in (None, "IO", "IPC") and session.statement not in current
            )
            if before and before.is_known and is_stuck and max(STUCK_SECONDS, STUCK * before.latency) < age < span:
                usual = units.duration(before.latency)
                return f"{session.statement.id} took {usual} a call, and has now run for {units.duration(age)}"
        return None

    def _collect(self, slices: int) -> dict[Artifact, Timings]:
        history = self._watcher.target.history
        while self.can_see and time.time() - self._since < slices * SLICE_SECONDS:
            last = max([self._since, *history.times(STATEMENTS, self._since, time.time())])
            if self._stop.wait(max(0.1, last + SLICE_SECONDS - time.time())):
                break
            self._watcher.collect(StatementCollector)
        return self._read(self._since, time.time())

    def _read(self, since: float, until: float) -> dict[Artifact, Timings]:
        found = defaultdict(list)
        for _, counted in self._watcher.target.history.read(STATEMENTS, since, until):
            for delta in (delta for delta in counted.deltas if delta.calls):
                found[Artifact(ArtifactType.QUERY, delta.key, delta.database)].append(delta)
        return {query: Timings(slices) for query, slices in found.items()}
