"""Every process's counters. Targets on one host share a reading, since it is the costliest thing that they do."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

SHARED_SECONDS = 3


class ProcessCounters(NamedTuple):
    pid: int
    started_at: float | None
    name: str
    parent: int | None
    resident_bytes: int
    shows_io: bool
    cpu_seconds: float
    children_seconds: float
    io_bytes: int


@dataclass(frozen=True)
class ProcessTable:
    at: float
    """By the monotonic clock."""
    rows: list[ProcessCounters]


_turn, _newest = threading.Lock(), list[ProcessTable]()


def process_table(last_seen: ProcessTable | None) -> ProcessTable:
    """One that another target has just read, or else a fresh one. A first reading is always fresh."""
    with _turn:
        if not last_seen or _newest[0] is last_seen or time.monotonic() - _newest[0].at > SHARED_SECONDS:
            _newest[:] = [ProcessTable(time.monotonic(), _read())]
        return _newest[0]


def _read() -> list[ProcessCounters]:
    wanted = ["pid", "create_time", "name", "ppid", "memory_info", "cpu_times"]
    wanted += ["io_counters"] if hasattr(psutil.Process, "io_counters") else []
    rows = []
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            info = process.as_dict(wanted)
            cpu, memory, io = info["cpu_times"], info["memory_info"], info.get("io_counters")
            if cpu and memory:
                identity = (info["pid"], info["create_time"], info["name"] or "", info["ppid"])
                seconds = (cpu.user + cpu.system, cpu.children_user + cpu.children_system)
                io_bytes = io.read_bytes + io.write_bytes if io else 0
                rows.append(ProcessCounters(*identity, memory.rss, io is not None, *seconds, io_bytes))
    return rows
