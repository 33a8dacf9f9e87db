"""The host's CPU, memory and disks, and each process's share of them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector, Target
from monitor.collectors.deltas import Deltas
from monitor.collectors.settings import SETTINGS
from monitor.errors import BlindSpot
from monitor.history import Stream
from monitor.signals import Metric, Reading

PROCESSES_KEPT = 10
"""For each of CPU, memory and I/O."""


@dataclass(frozen=True)
class ProcessUse:
    """No command line is kept: it can hold a password."""

    pid: int
    name: str
    is_backend: bool
    """One of the watched server's processes, so its pid is a session's too."""
    cpu_cores: float
    resident_bytes: int
    io_bytes_per_second: float | None
    """None where the system does not show it, as for another user's process."""


@dataclass(frozen=True)
class HostSample:
    cores: int
    memory_bytes: int
    processes: tuple[ProcessUse, ...]


@dataclass(frozen=True)
class _HostCounters:
    cpu_total: float
    cpu_idle: float
    cpu_io_wait: float
    read_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class _ProcessCounters:
    pid: int
    started_at: float | None
    name: str
    parent: int | None
    resident_bytes: int
    shows_io: bool
    cpu_seconds: float
    io_bytes: int


HOST = Stream("host", HostSample)


class HostCollector(Collector):
    name = "host"
    metrics = (
        Metric.HOST_CPU,
        Metric.HOST_IO_WAIT,
        Metric.HOST_MEMORY,
        Metric.DISK_USED,
        Metric.DISK_READ,
        Metric.DISK_WRITTEN,
        Metric.POSTGRES_CPU,
        Metric.OUTSIDE_CPU,
    )

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._host: Deltas[_HostCounters] = Deltas(("cpu_total", "cpu_idle", "read_bytes", "written_bytes"))
        self._io_wait: Deltas[_HostCounters] = Deltas(("cpu_io_wait",))  # Linux lets this one go backwards.
        self._processes: Deltas[_ProcessCounters] = Deltas(
            ("cpu_seconds", "io_bytes"), key=lambda row: (row.pid, row.started_at, row.shows_io)
        )

    def collect(self, now: float) -> list[Reading] | None:
        if self.target.postmaster_pid is None:
            unseen = "CPU, memory and disks are unseen, since the server's processes are not visible from here"
            cure = "run pgmedic on the database host, outside any container."
            self.blind_spots = [BlindSpot(unseen, cure)] if self.target.facts else []
            return None
        self.blind_spots = []
        memory = psutil.virtual_memory()
        readings = [Reading(Metric.HOST_MEMORY, 1 - memory.available / memory.total), *self._disk_use(now)]
        readings += self._host_rates(now)
        if (uses := self._process_uses(now)) is not None:
            readings.append(Reading(Metric.POSTGRES_CPU, sum(use.cpu_cores for use in uses if use.is_backend)))
            readings.append(Reading(Metric.OUTSIDE_CPU, sum(use.cpu_cores for use in uses if not use.is_backend)))
            self.target.history.append(HOST, now, HostSample(psutil.cpu_count() or 1, memory.total, _heaviest(uses)))
        return readings

    def _host_rates(self, now: float) -> list[Reading]:
        cpu, disks = psutil.cpu_times(), psutil.disk_io_counters()
        guests = getattr(cpu, "guest", 0) + getattr(cpu, "guest_nice", 0)  # Counted under user time as well.
        read, written = (disks.read_bytes, disks.write_bytes) if disks else (0, 0)
        counters = _HostCounters(sum(cpu) - guests, cpu.idle, getattr(cpu, "iowait", 0), read, written)
        step, wait_step = self._host.advance(now, [counters], None), self._io_wait.advance(now, [counters], None)
        if not step or not wait_step or not step[1] or not step[1][0].cpu_total:
            return []
        seconds, (moved,) = step
        io_wait = sum(row.cpu_io_wait for row in wait_step[1])
        return [
            Reading(Metric.HOST_CPU, max(0, 1 - (moved.cpu_idle + io_wait) / moved.cpu_total)),
            Reading(Metric.HOST_IO_WAIT, io_wait / moved.cpu_total),
            Reading(Metric.DISK_READ, moved.read_bytes / seconds),
            Reading(Metric.DISK_WRITTEN, moved.written_bytes / seconds),
        ]

    def _process_uses(self, now: float) -> list[ProcessUse] | None:
        wanted = ["pid", "create_time", "name", "ppid", "memory_info", "cpu_times"]
        wanted += ["io_counters"] if hasattr(psutil.Process, "io_counters") else []
        rows = []
        for process in psutil.process_iter():
            with suppress(psutil.NoSuchProcess):
                info = process.as_dict(wanted)
                cpu, memory, io = info["cpu_times"], info["memory_info"], info.get("io_counters")
                if cpu and memory:
                    identity = (info["pid"], info["create_time"], info["name"] or "", info["ppid"])
                    io_bytes = io.read_bytes + io.write_bytes if io else 0
                    rows.append(
                        _ProcessCounters(*identity, memory.rss, io is not None, cpu.user + cpu.system, io_bytes)
                    )
        if not (step := self._processes.advance(now, rows, None)):
            return None
        seconds, moved = step[0], {row.pid: row for row in step[1]}
        return [
            ProcessUse(
                row.pid,
                row.name,
                self.target.postmaster_pid in (row.pid, row.parent),
                moved[row.pid].cpu_seconds / seconds if row.pid in moved else 0,
                row.resident_bytes,
                (moved[row.pid].io_bytes / seconds if row.pid in moved else 0) if row.shows_io else None,
            )
            for row in rows
        ]

    def _disk_use(self, now: float) -> list[Reading]:
        data_directory = self.target.history.versions(SETTINGS, now).get("data_directory")
        if not data_directory:
            return []
        readings = []
        for mount in sorted({_mount_of(Path(data_directory)), _mount_of(Path(data_directory, "pg_wal"))}):
            with suppress(OSError):
                used = psutil.disk_usage(mount).percent / 100
                readings.append(Reading(Metric.DISK_USED, used, Artifact(ArtifactType.MOUNT, mount)))
        return readings


def _mount_of(path: Path) -> str:
    real = Path(os.path.realpath(path))
    return str(next(folder for folder in (real, *real.parents) if os.path.ismount(folder)))


def _heaviest(uses: list[ProcessUse]) -> tuple[ProcessUse, ...]:
    by_cpu = sorted((use for use in uses if use.cpu_cores), key=lambda use: -use.cpu_cores)
    by_memory = sorted(uses, key=lambda use: -use.resident_bytes)
    by_io = sorted((use for use in uses if use.io_bytes_per_second), key=lambda use: -(use.io_bytes_per_second or 0))
    return tuple(dict.fromkeys(by_cpu[:PROCESSES_KEPT] + by_memory[:PROCESSES_KEPT] + by_io[:PROCESSES_KEPT]))
