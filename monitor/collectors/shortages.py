"""The limits of the server's container or service, and of the operating system, that it reaches."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import psutil

from monitor.collectors.base import Collector, Target
from monitor.collectors.disks import MOUNTS
from monitor.collectors.log import LOG, RECENT_LOG_EVENT_SECONDS, LogCollector
from monitor.host import system_limits
from monitor.host.cgroup_limits import Level, memory_level, oom_kills, process_level, times_at_limit
from monitor.host.cgroups import Cgroup, Cgroups
from monitor.host.mounts import MountEntry
from monitor.host.samples import HOST, MIN_SECONDS
from monitor.host.shortages import METRIC_OF, NEAR_LIMIT, SETTING_OF, SHORTAGES, Scarce, Shortage, lacking_in
from monitor.host.throttling import Counters, throttled_cpu, throttled_io
from monitor.signals import Metric, Reading

MOUNTS_SECONDS = 60
"""Between two looks at which file systems the server uses."""
_LOGGED = (Metric.FILES_EXHAUSTED, Metric.SHARED_MEMORY_FULL)


class ShortageCollector(Collector):
    """Sends no query, so it goes on while the server is down. Of a remote server it has only what the log says."""

    name = "shortages"
    metrics = tuple(dict.fromkeys(METRIC_OF.values()))

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._counters: Counters | None = None
        self._throttling: list[Shortage] = []
        self._kills: dict[Cgroup, int] = {}
        self._times_at_limit: dict[Cgroup, int] = {}
        self._kill: Shortage | None = None
        self._living: int | None = None
        self._memory: Shortage | None = None
        self._logged: dict[Scarce, float] = {}
        self._log_read_at: float | None = None
        self._mounts: list[MountEntry] = []
        self._mounts_read_at = -math.inf

    def collect(self, now: float) -> list[Reading] | None:
        pid, groups = self.target.visible_postmaster, self.target.cgroups
        found = [*self._from_the_log(now, pid)]
        if pid and groups:
            memory = memory_level(groups)
            found += self._throttled(groups, now)
            found += self._killed(groups, pid, memory, now)
            found += _levels("memory", memory, groups.memory)
            found += _levels("processes", process_level(groups), groups.pids)
            found += system_limits.inodes(pid, self._data_mounts(pid, now))
            files = system_limits.system_files()
            found += [files] if files.limit and (files.used or 0) > NEAR_LIMIT * files.limit else []
        if reached := [one for one in found if one.resource in ("cpu", "io") or one.reading >= NEAR_LIMIT / 2]:
            self.target.history.append(SHORTAGES, now, reached)
        worst = {(METRIC_OF[one.resource], one.subject): one.reading for one in sorted(found, key=lambda s: s.reading)}
        readings = [Reading(metric, value, subject) for (metric, subject), value in worst.items()]
        calm = self._calm_metrics(groups if pid else None, now) - {metric for metric, _ in worst}
        readings += [Reading(metric, 0) for metric in self.metrics if metric in calm]
        return readings or None

    def measured(self, readings: list[Reading]) -> list[Metric]:
        """An alert resolves once its limit has been lifted, when there is nothing left to read."""
        groups = self.target.cgroups
        return list(self.metrics if groups and not groups.is_hidden else {*super().measured(readings), *_LOGGED})

    def _calm_metrics(self, groups: Cgroups | None, now: float) -> set[Metric]:
        """Those for which no shortage means that there is none."""
        calm = set(_LOGGED) if self._sees_errors(now) else set()
        return calm | ({*self.metrics} - {*_LOGGED, Metric.INODES_USED} if groups and not groups.is_hidden else set())

    def _sees_errors(self, now: float) -> bool:
        """A crash is told from the log only where that is read, and in English."""
        at, readings = self.target.history.latest(LogCollector.stream(), now) or (0, [])
        return now - at <= RECENT_LOG_EVENT_SECONDS and any(reading.metric is Metric.CRASHES for reading in readings)

    def _from_the_log(self, now: float, pid: int | None) -> Iterator[Shortage]:
        since = now - RECENT_LOG_EVENT_SECONDS
        for _, entries in self.target.history.read(LOG, min(now, self._log_read_at or since), now):
            self._logged |= {resource: entry.at for entry in entries if (resource := lacking_in(entry.message))}
        self._log_read_at = now
        self._logged = {resource: at for resource, at in self._logged.items() if at > since and resource in SETTING_OF}
        for resource, at in self._logged.items():
            if resource == "system_files" and pid:
                yield replace(system_limits.system_files(), happened_at=at)
            else:
                read_limit = system_limits.shm_size if resource == "shm" else system_limits.open_files_limit
                yield Shortage(resource, SETTING_OF[resource], read_limit(pid) if pid else None, happened_at=at)

    def _throttled(self, groups: Cgroups, now: float) -> list[Shortage]:
        """A read that comes right after another repeats its answer."""
        before, at = self._counters, time.monotonic()
        if before and at - before.at < MIN_SECONDS:
            return self._throttling
        after = self._counters = Counters.read(groups, at)
        self._throttling = []
        if before and (after.quotas or after.limits) and (seen := self.target.history.latest(HOST, now)):
            host = seen[1]
            self._throttling += throttled_cpu(before, after, host.cpu_delay)
            self._throttling += throttled_io(before, after, host.io_delay)
        return self._throttling

    def _killed(self, groups: Cgroups, pid: int, memory: Level | None, now: float) -> list[Shortage]:
        """A container's own group goes with its postmaster. In version 2, the groups above it count the kill too."""
        counts = {group: count for group in groups.memory if (count := oom_kills(group)) is not None}
        living = pid if psutil.pid_exists(pid) else None
        limit = next(_levels("oom_kill", memory, groups.memory), None)
        has_died = self._living is not None and living != self._living
        times = {group: times_at_limit(group) for group in groups.memory}
        is_reached = any(count > self._times_at_limit.get(group, count) for group, count in times.items())
        for group in groups.memory[: None if has_died else 1]:
            if group in counts and counts[group] > self._kills.get(group, counts[group]):
                level = self._memory or limit or Shortage("oom_kill", groups.memory[0].artifact)
                self._kill = replace(level, happened_at=now, is_reached=is_reached and bool(level.limit))
        self._kills, self._times_at_limit, self._living, self._memory = counts, times, living, limit
        is_recent = self._kill and abs(now - (self._kill.happened_at or 0)) <= RECENT_LOG_EVENT_SECONDS
        return [self._kill] if self._kill and is_recent else []

    def _data_mounts(self, pid: int, now: float) -> list[MountEntry]:
        if time.monotonic() - self._mounts_read_at >= MOUNTS_SECONDS and (
            data := self.target.setting("data_directory", now)
        ):
            _, known = self.target.history.latest(MOUNTS, now) or (0, [])
            self._mounts = system_limits.data_mounts(pid, data, (mount.path for mount in known))
            self._mounts_read_at = time.monotonic()
        return self._mounts


def _levels(resource: Scarce, level: Level | None, chain: tuple[Cgroup, ...]) -> Iterator[Shortage]:
    if level:
        is_inherited = level.group != chain[0]
        yield Shortage(resource, level.group.artifact, level.limit, level.used, level.file, is_inherited=is_inherited)
