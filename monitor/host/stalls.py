"""How long the server's processes wait for the host, as Linux counts it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple


class CpuTime(NamedTuple):
    """In seconds, since the process began."""

    running: float
    waiting: float
    """Ready to run, with no CPU free for it."""


def cpu_times(pids: Iterable[int]) -> dict[int, CpuTime]:
    """Of those that are still there. Any user may read this."""
    times = {}
    for pid in pids:
        with suppress(OSError, ValueError):
            running, waiting, _ = Path(f"/proc/{pid}/schedstat").read_bytes().split()
            times[pid] = CpuTime(int(running) / 1e9, int(waiting) / 1e9)
    return times


def counts_cpu_waits() -> bool:
    return Path("/proc/self/schedstat").exists()


def stall_seconds(resource: Literal["memory", "io"]) -> float | None:
    """Since boot: the time in which some process was waiting for it."""
    with suppress(OSError):
        if found := re.search(rb"^some .*total=(\d+)", Path("/proc/pressure", resource).read_bytes()):
            return int(found[1]) / 1e6
    return None
