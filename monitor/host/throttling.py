"""Whether a cgroup's limit on CPU or I/O held the server's sessions up, between two readings of its counters."""

from collections.abc import Iterator
from dataclasses import dataclass

from monitor.host.cgroup_limits import CpuQuota, IoLimit, cpu_quotas, io_limits
from monitor.host.cgroups import Cgroups
from monitor.host.samples import Delay
from monitor.host.shortages import Shortage

MIN_THROTTLED_SHARE = 0.2
"""Of the periods. Any burst reaches a quota now and then."""
AT_IO_LIMIT = 0.8
"""Of the limit. The kernel counts no throttled I/O, so a rate this near it has to tell."""


@dataclass(frozen=True)
class Counters:
    at: float
    """By the monotonic clock."""
    groups: Cgroups
    quotas: tuple[CpuQuota, ...]
    limits: tuple[IoLimit, ...]

    @classmethod
    def read(cls, groups: Cgroups, at: float) -> "Counters":
        return cls(at, groups, tuple(cpu_quotas(groups)), tuple(io_limits(groups)))


def throttled_cpu(before: Counters, after: Counters, delay: Delay) -> Iterator[Shortage]:
    """`delay` has all the sessions' waits for a CPU. No more of it counts than the throttled time can account for."""
    earlier, sessions = {quota.group: quota for quota in before.quotas}, max(1, delay.waiting + delay.working)
    for new in after.quotas:
        if (old := earlier.get(new.group)) is None or new.periods <= old.periods:
            continue
        share = (new.throttled_periods - old.throttled_periods) / (new.periods - old.periods)
        stopped = (new.throttled_seconds - old.throttled_seconds) / (after.at - before.at)
        own = Delay(min(delay.waiting, stopped * sessions), delay.working)
        if share >= MIN_THROTTLED_SHARE and own.hurts("CPU"):
            yield Shortage(
                "cpu",
                new.group.artifact,
                new.cores,
                (new.used_seconds - old.used_seconds) / (after.at - before.at),
                file="cpu.max" if new.group.is_unified else "cpu.cfs_quota_us",
                delay=own,
                throttled_share=share,
                is_inherited=new.group != after.groups.cpu[0],
            )


def throttled_io(before: Counters, after: Counters, delay: Delay) -> Iterator[Shortage]:
    earlier = {limit[:3]: limit.total for limit in before.limits}
    for new in after.limits if delay.hurts("disk I/O") else ():
        rate = (new.total - earlier.get(new[:3], new.total)) / (after.at - before.at)
        if rate >= AT_IO_LIMIT * new.per_second:
            yield Shortage(
                "io",
                new.group.artifact,
                new.per_second,
                rate,
                f"{new.key} on device {new.device}",
                delay,
                is_inherited=new.group != after.groups.blkio[0],
            )
