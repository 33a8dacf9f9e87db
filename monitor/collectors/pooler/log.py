"""Counts the errors in the logs of the PgBouncers on this host."""

import errno
import math
from collections import Counter, defaultdict
from pathlib import Path

from monitor.collectors.base import Collector, Target
from monitor.errors import BlindSpot
from monitor.logs.follow import LogFollower
from monitor.pooler.log import NO_DATABASE, POOLER_ERRORS, PoolerErrors, Reason, count_errors
from monitor.pooler.samples import POOLERS, PoolerSample
from monitor.signals import Metric, Reading

GROUPS_KEPT = 20
MIN_SECONDS = 1
"""One error in a read that comes right after another is not a high rate."""
NO_FILES_SECONDS = 15
"""When it cannot accept a client, PgBouncer logs that once, and stops listening for 5 s."""


class _Log:
    def __init__(self, path: Path) -> None:
        self.path, self.follower = path, LogFollower()
        self.databases: set[str] = set()
        """The pooler's names for those that lead to the target."""
        self.no_files_at = -math.inf
        self._read_at: float | None = None

    def read(self, address: str, now: float) -> list[PoolerErrors] | None:
        """None at first, since what is there already may be of any age."""
        if not self.path.is_file():
            raise FileNotFoundError(errno.ENOENT, "no file is there")
        hosts: dict[tuple[Reason, str | None], Counter[str | None]] = defaultdict(Counter)
        for chunk in self.follower.read(self.path):
            for (reason, pool, host), count in count_errors(chunk.text).items():
                if pool is None or pool.startswith(NO_DATABASE):
                    hosts[reason, None][host] += count
                elif pool.partition("/")[0] in self.databases:
                    hosts[reason, pool][host] += count
        read_at, self._read_at = self._read_at, now
        if read_at is None:
            return None
        self.no_files_at = now if (Reason.NO_FILES, None) in hosts else self.no_files_at
        seconds = max(MIN_SECONDS, now - read_at)
        return [
            PoolerErrors(address, *key, own.most_common(1)[0][0], own.total(), seconds) for key, own in hosts.items()
        ]


class PoolerLogCollector(Collector):
    name = "pooler log"
    metrics = (Metric.POOLER_ERRORS, Metric.POOLER_IDLE_CLOSINGS, Metric.POOLER_OUT_OF_FILES)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._logs: dict[str, _Log] = {}

    def collect(self, now: float) -> list[Reading] | None:
        if not self.target.config.pooler_dsn:
            return None
        _, samples = self.target.history.latest(POOLERS) or (0, [])
        readings, errors, unseen = list[Reading](), list[PoolerErrors](), []
        for sample in samples:
            missed = f"The errors that PgBouncer at {sample.address} gives its clients are not counted"
            if (log := self._log_of(sample)) is None:
                fix = "run pgmedic on its host, and set logfile to an absolute path, with log_pooler_errors on."
                unseen += [] if sample.outage else [BlindSpot(missed, fix)]
                continue
            try:
                found = log.read(sample.address, now)
            except OSError as error:
                unseen.append(BlindSpot(f"{missed} ({error.strerror})", f"let this user read {log.path}."))
                continue
            if found is not None:
                errors += found
                readings += _readings(sample, found, abs(now - log.no_files_at) <= NO_FILES_SECONDS)
        self.blind_spots = unseen
        if errors:
            self.target.history.append(POOLER_ERRORS, now, sorted(errors, key=lambda one: -one.count)[:GROUPS_KEPT])
        return readings

    def measured(self, readings: list[Reading]) -> list[Metric]:
        """An alert resolves with time, even if the log cannot be read by then."""
        return list(self.metrics)

    def _log_of(self, sample: PoolerSample) -> _Log | None:
        """A console that no longer lets anybody in keeps the log that it last named."""
        log = self._logs.get(sample.address)
        if not sample.outage and (log and str(log.path)) != sample.log_file:
            if log:
                self._logs.pop(sample.address).follower.close()
            if sample.log_file:
                self._logs[sample.address] = _Log(Path(sample.log_file))
        if (log := self._logs.get(sample.address)) and not sample.outage:
            log.databases = {pool.database for pool in sample.pools}
        return log

    def close(self) -> None:
        for log in self._logs.values():
            log.follower.close()


def _readings(sample: PoolerSample, errors: list[PoolerErrors], is_out_of_files: bool) -> list[Reading]:
    """Closing an idle client is often meant, so that is counted apart."""
    idle = sum(one.count / one.seconds for one in errors if one.reason is Reason.CLIENT_IDLE_TIMEOUT)
    others = (one for one in errors if one.reason not in (Reason.CLIENT_IDLE_TIMEOUT, Reason.NO_FILES))
    return [
        Reading(Metric.POOLER_ERRORS, sum(one.count / one.seconds for one in others), sample.artifact),
        Reading(Metric.POOLER_IDLE_CLOSINGS, idle, sample.artifact),
        Reading(Metric.POOLER_OUT_OF_FILES, float(is_out_of_files), sample.artifact),
    ]
