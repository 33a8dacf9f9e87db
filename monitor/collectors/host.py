"""The host's CPU, memory and I/O, and each process's share of them."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import psutil

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector, Target
from monitor.collectors.deltas import Deltas
from monitor.errors import BlindSpot
from monitor.history import Stream
from monitor.process_table import ProcessCounters, ProcessTable, process_table
from monitor.processes import is_client_of, usable_cpus
from monitor.signals import Metric, Reading, readings_for

PROCESSES_KEPT = 10
"""For each of CPU, memory and I/O."""
SATURATED_CPU, SATURATED_MEMORY, SATURATED_IO_WAIT = 0.85, 0.9, 0.1
MIN_IO_BYTES_PER_SECOND = 10 * 2**20
YIELDING_NICENESS = 10
"""From here on a process gets only the CPU that the server leaves."""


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
class Outsider:
    """The processes of one name that are neither the server, its clients nor pgmedic, on something that has run out."""

    name: str
    pids: tuple[int, ...]
    """The heaviest first."""
    resource: Literal["CPU", "memory", "disk I/O"]
    share: float

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.PROCESS, str(self.pids[0]))


@dataclass(frozen=True)
class HostSample:
    cores: float
    """Those that the server may use."""
    memory_bytes: int
    processes: tuple[ProcessUse, ...]
    cpu_ratio: float
    outsiders: tuple[Outsider, ...]


class _HostCounters(NamedTuple):
    cpu_total: float
    cpu_idle: float
    cpu_io_wait: float
    read_bytes: int
    written_bytes: int


HOST = Stream("host", HostSample)


class HostCollector(Collector):
    name = "host"
    metrics = (
        Metric.HOST_CPU,
        Metric.HOST_IO_WAIT,
        Metric.HOST_MEMORY,
        Metric.DISK_READ,
        Metric.DISK_WRITTEN,
        Metric.POSTGRES_CPU,
        Metric.OUTSIDE_CPU,
        Metric.OUTSIDE_SHARE,
    )

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._host: Deltas[_HostCounters] = Deltas(("cpu_total", "cpu_idle", "read_bytes", "written_bytes"))
        self._io_wait: Deltas[_HostCounters] = Deltas(("cpu_io_wait",))  # Linux lets this one go backwards.
        self._processes: Deltas[ProcessCounters] = Deltas(
            ("cpu_seconds", "children_seconds", "io_bytes"), key=lambda row: (row.pid, row.started_at, row.shows_io)
        )
        self._table: ProcessTable | None = None

    def collect(self, now: float) -> list[Reading] | None:
        if self.target.postmaster_pid is None:
            if self.target.config.prometheus_url:
                unseen, cure = "What else runs on the host is unseen", "run pgmedic there, outside any container."
            else:
                unseen = "CPU, memory and disks are unseen, since the server's processes are not visible from here"
                cure = "run pgmedic on the database host, outside any container, or set prometheus_url."
            self.blind_spots = [BlindSpot(unseen, cure)] if self.target.facts else []
            return None
        self.blind_spots = []
        memory, (cpus, cores) = psutil.virtual_memory(), usable_cpus(self.target.postmaster_pid)
        readings = [Reading(Metric.HOST_MEMORY, 1 - memory.available / memory.total), *self._host_rates(now, cpus)]
        if (uses := self._process_uses()) is not None:
            levels = defaultdict(float, {reading.metric: reading.value for reading in readings})
            if cores < len(cpus):
                levels[Metric.HOST_CPU] = max(levels[Metric.HOST_CPU], sum(use.cpu_cores for use in uses) / cores)
            outsiders = self._outsiders(uses, levels, cpus, cores, memory.total, now)
            readings.append(Reading(Metric.POSTGRES_CPU, sum(use.cpu_cores for use in uses if use.is_backend)))
            readings.append(Reading(Metric.OUTSIDE_CPU, sum(use.cpu_cores for use in uses if not use.is_backend)))
            readings += readings_for(Metric.OUTSIDE_SHARE, {one.artifact: one.share for one in outsiders})
            sample = HostSample(cores, memory.total, _heaviest(uses), levels[Metric.HOST_CPU], tuple(outsiders))
            self.target.history.append(HOST, now, sample)
        return readings

    def _outsiders(
        self, uses: list[ProcessUse], levels: dict[Metric, float], cpus: set[int], cores: float, memory: int, now: float
    ) -> list[Outsider]:
        others = [use for use in uses if not use.is_backend and use.pid != os.getpid()]
        traffic = max(levels[Metric.DISK_READ] + levels[Metric.DISK_WRITTEN], MIN_IO_BYTES_PER_SECOND)
        shares: dict[Literal["CPU", "memory", "disk I/O"], dict[ProcessUse, float]] = {}
        if levels[Metric.HOST_IO_WAIT] >= SATURATED_IO_WAIT:
            shares["disk I/O"] = {use: (use.io_bytes_per_second or 0) / traffic for use in others}
        if levels[Metric.HOST_MEMORY] >= SATURATED_MEMORY:
            shares["memory"] = {use: use.resident_bytes / memory for use in others}
        if levels[Metric.HOST_CPU] >= SATURATED_CPU:
            shares["CPU"] = {use: use.cpu_cores / cores for use in others if use.cpu_cores and _competes(use.pid, cpus)}
        port, found = int(self.target.setting("port", now) or 0), []
        for resource, by_process in shares.items():
            by_name: dict[str, list[ProcessUse]] = defaultdict(list)
            for use in sorted(by_process, key=lambda use: -by_process[use]):
                if by_process[use] >= 0.01 and not is_client_of(use.pid, port):
                    by_name[use.name].append(use)
            for name, group in by_name.items():
                share = min(1.0, sum(by_process[use] for use in group))
                found.append(Outsider(name, tuple(use.pid for use in group), resource, share))
        return sorted(found, key=lambda outsider: outsider.share)[-PROCESSES_KEPT:]

    def _host_rates(self, now: float, cpus: set[int]) -> list[Reading]:
        times = [cpu for number, cpu in enumerate(psutil.cpu_times(percpu=True)) if number in cpus]
        disks = psutil.disk_io_counters()

        def total(*names: str) -> float:
            return float(sum(getattr(cpu, name, 0) for cpu in times for name in names))

        everything = sum(map(sum, times)) - total("guest", "guest_nice")  # Guests count under user time as well.
        read, written = (disks.read_bytes, disks.write_bytes) if disks else (0, 0)
        counters = _HostCounters(everything, total("idle"), total("iowait"), read, written)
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

    def _process_uses(self) -> list[ProcessUse] | None:
        self._table = process_table(self._table)
        if not (step := self._processes.advance(self._table.at, self._table.rows, None)):
            return None
        seconds, moved = step[0], {row.pid: row for row in step[1]}
        # Children that live for a moment are never seen, and show only in their parent's account.
        reapers = (1, self.target.postmaster_pid)
        cpu = {pid: row.cpu_seconds + (0 if pid in reapers else row.children_seconds) for pid, row in moved.items()}
        return [
            ProcessUse(
                row.pid,
                row.name,
                self.target.postmaster_pid in (row.pid, row.parent),
                cpu.get(row.pid, 0) / seconds,
                row.resident_bytes,
                (moved[row.pid].io_bytes / seconds if row.pid in moved else 0) if row.shows_io else None,
            )
            for row in self._table.rows
        ]


def _competes(pid: int, cpus: set[int]) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).nice() < YIELDING_NICENESS and not cpus.isdisjoint(usable_cpus(pid)[0])
    return False


def _heaviest(uses: list[ProcessUse]) -> tuple[ProcessUse, ...]:
    by_cpu = sorted((use for use in uses if use.cpu_cores), key=lambda use: -use.cpu_cores)
    by_memory = sorted(uses, key=lambda use: -use.resident_bytes)
    by_io = sorted((use for use in uses if use.io_bytes_per_second), key=lambda use: -(use.io_bytes_per_second or 0))
    return tuple(dict.fromkeys(by_cpu[:PROCESSES_KEPT] + by_memory[:PROCESSES_KEPT] + by_io[:PROCESSES_KEPT]))
