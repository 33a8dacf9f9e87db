"""The limits that cgroups put on a process, and how much of each is used."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import psutil

from monitor.host.cgroups import Cgroup, Cgroups, cgroups_of

NO_LIMIT_BYTES = 2**62
"""Version 1 writes "no limit" as the largest number of whole pages."""
_IO_COUNTERS = {"rbps": "rbytes", "wbps": "wbytes", "riops": "rios", "wiops": "wios"}
# For each of version 2's limits: version 1's file for it, the file of its counter, and the line there.
_BLKIO = {
    "rbps": ("read_bps_device", "io_service_bytes_recursive", "Read"),
    "wbps": ("write_bps_device", "io_service_bytes_recursive", "Write"),
    "riops": ("read_iops_device", "io_serviced_recursive", "Read"),
    "wiops": ("write_iops_device", "io_serviced_recursive", "Write"),
}


class CpuQuota(NamedTuple):
    group: Cgroup
    cores: float
    periods: int
    """In which it had work. This and the rest count up from when the group was made."""
    throttled_periods: int
    throttled_seconds: float
    """Summed over the CPUs."""
    used_seconds: float
    """In version 1, only what it used in the throttled periods."""


class IoLimit(NamedTuple):
    group: Cgroup
    device: str
    key: str
    """rbps, wbps, riops or wiops."""
    per_second: int
    total: int


class Level(NamedTuple):
    group: Cgroup
    file: str
    limit: int
    used: int

    @property
    def ratio(self) -> float:
        return self.used / max(1, self.limit)


def cpu_quotas(groups: Cgroups) -> Iterator[CpuQuota]:
    for group in groups.cpu:
        if group.is_unified:
            quota, period = group.number("cpu.max"), next((int(line[1]) for line in group.lines("cpu.max")), None)
        else:
            quota = group.number("cpu.cfs_quota_us")
            period = quota and group.number("cpu.cfs_period_us")
        if quota and period:
            counts = defaultdict(int, group.counters("cpu.stat"))
            seconds = counts["throttled_usec"] / 1e6 if group.is_unified else counts["throttled_time"] / 1e9
            used = (counts["usage_usec"] if group.is_unified else counts["nr_throttled"] * quota) / 1e6
            yield CpuQuota(group, quota / period, counts["nr_periods"], counts["nr_throttled"], seconds, used)


def io_limits(groups: Cgroups) -> Iterator[IoLimit]:
    for group in groups.blkio:
        yield from _unified_io_limits(group) if group.is_unified else _blkio_limits(group)


def _unified_io_limits(group: Cgroup) -> Iterator[IoLimit]:
    def by_device(file: str) -> dict[str, dict[str, int]]:
        pairs = {device: [pair.partition("=") for pair in rest] for device, *rest in group.lines(file)}
        return {device: {key: int(value) for key, _, value in own if value.isdigit()} for device, own in pairs.items()}

    for device, limits in by_device("io.max").items():
        totals = by_device("io.stat").get(device, {})
        for key in limits.keys() & _IO_COUNTERS.keys():
            yield IoLimit(group, device, key, limits[key], totals.get(_IO_COUNTERS[key], 0))


def _blkio_limits(group: Cgroup) -> Iterator[IoLimit]:
    for key, (file, counter, direction) in _BLKIO.items():
        for device, limit in group.counters(f"blkio.throttle.{file}").items():
            totals = (line[2] for line in group.lines(f"blkio.throttle.{counter}") if line[:2] == [device, direction])
            yield IoLimit(group, device, key, limit, int(next(totals, 0)))


def _memory_limits(groups: Cgroups) -> Iterator[tuple[Cgroup, str, int]]:
    for group in groups.memory:
        for file in ("memory.max", "memory.high") if group.is_unified else ("memory.limit_in_bytes",):
            if (limit := group.number(file)) is not None and limit < NO_LIMIT_BYTES:
                yield group, file, limit


def memory_level(groups: Cgroups) -> Level | None:
    """Of the limit that is nearest. The page cache is not use, since the kernel gives it up. Shared memory is."""
    levels = []
    for group, file, limit in _memory_limits(groups):
        counts = group.counters("memory.stat")
        if group.is_unified and counts and (charged := group.number("memory.current")) is not None:
            cached = sum(counts.get(name, 0) for name in ("active_file", "inactive_file", "slab_reclaimable"))
            levels.append(Level(group, file, limit, max(0, charged - cached)))
        elif "total_rss" in counts:
            levels.append(Level(group, file, limit, counts["total_rss"] + counts.get("total_shmem", 0)))
    return _nearest(levels)


def process_level(groups: Cgroups) -> Level | None:
    limited = ((group, limit) for group in groups.pids if (limit := group.number("pids.max")) is not None)
    counted = ((group, limit, group.number("pids.current")) for group, limit in limited)
    return _nearest([Level(group, "pids.max", limit, used) for group, limit, used in counted if used is not None])


def _nearest(levels: Sequence[Level]) -> Level | None:
    return max(levels, key=lambda level: level.ratio, default=None)


def oom_kills(group: Cgroup) -> int | None:
    """Since the group was made. Version 2 counts those in the groups below it too."""
    return group.counters("memory.events" if group.is_unified else "memory.oom_control").get("oom_kill")


def times_at_limit(group: Cgroup) -> int:
    """The count of kills also rises when the host runs out. Version 1 counts what the page cache could cover too."""
    if group.is_unified:
        return group.counters("memory.events").get("oom", 0)
    return (group.number("memory.failcnt") or 0) + (group.number("memory.memsw.failcnt") or 0)


def usable_memory(pid: int) -> int:
    """The host's, or less where the process's cgroup, or one above it, has a limit."""
    return min([int(psutil.virtual_memory().total), *(limit for *_, limit in _memory_limits(cgroups_of(pid)))])
