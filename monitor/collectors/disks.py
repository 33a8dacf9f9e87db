"""The file systems that the server writes to."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import Collector, Target
from monitor.db.reader import Query
from monitor.errors import BlindSpot, CannotSee
from monitor.history.store import Stream
from monitor.signals import Metric, Reading


@dataclass(frozen=True)
class Mount:
    path: str
    holds: tuple[str, ...]
    """Of data, WAL, log and "tablespace NAME"."""
    used_bytes: int
    free_bytes: int

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.MOUNT, self.path)

    @property
    def used_ratio(self) -> float:
        return self.used_bytes / max(1, self.used_bytes + self.free_bytes)


@dataclass(frozen=True)
class _Tablespace:
    name: str
    location: str


MOUNTS = Stream("mounts", list[Mount])
_TABLESPACES_QUERY = Query("tablespaces", _Tablespace)


class DiskCollector(Collector):
    """Needs no connection once the places are known, so it goes on while the server is down."""

    name = "disks"
    metrics = (Metric.DISK_USED,)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._tablespaces: list[_Tablespace] = []

    def collect(self, now: float) -> list[Reading] | None:
        target = self.target
        data = target.setting("data_directory", now)
        was_local = target.facts is None and target.history.latest(self.stream()) is not None
        if not data or not (target.postmaster_pid or was_local):
            return None
        with suppress(CannotSee):
            if target.server.is_connected:
                with target.server.read() as reader:
                    found = self.try_rows(reader, _TABLESPACES_QUERY, "The tablespaces' disks")
                self._tablespaces = self._tablespaces if found is None else found
        places = {"data": Path(data), "WAL": Path(data, "pg_wal")}
        if target.setting("logging_collector", now) == "on":
            places["log"] = Path(data, target.setting("log_directory", now))
        places |= {f"tablespace {space.name}": Path(data, space.location) for space in self._tablespaces}
        contents: dict[str, list[str]] = defaultdict(list)
        for content, path in places.items():
            contents[_mount_of(path)].append(content)
        mounts, unseen = [], _hidden_wal(places["WAL"])
        for mount, holds in contents.items():
            try:
                usage = psutil.disk_usage(mount)
            except OSError as error:
                unseen.append(
                    BlindSpot(f"The disk at {mount} cannot be read ({error.strerror})", "give this user access.")
                )
            else:
                mounts.append(Mount(mount, tuple(holds), usage.used, usage.free))
        self.blind_spots = unseen
        target.history.append(MOUNTS, now, mounts)
        return [Reading(Metric.DISK_USED, mount.used_ratio, mount.artifact) for mount in mounts]


def _hidden_wal(wal: Path) -> list[BlindSpot]:
    """pg_wal may be a link to another disk, and only a user who can enter the data directory sees that."""
    if os.path.lexists(wal):
        return []
    known = ("/", _mount_of(wal))
    disks = [one.mountpoint for one in psutil.disk_partitions() if "rw" in one.opts.split(",")]
    if not any(os.path.isdir(disk) and disk not in known and not disk.startswith("/boot") for disk in disks):  # noqa: PTH112 - Path.is_dir raises where it is denied
        return []
    unseen = f"The WAL is assumed to be on the data's disk, since this user has no access to {wal.parent}"
    return [BlindSpot(unseen, f"run setfacl -m u:{os.geteuid()}:x {wal.parent}, which lets pgmedic read no file.")]


def _mount_of(path: Path) -> str:
    real = Path(os.path.realpath(path))
    return str(next(folder for folder in (real, *real.parents) if os.path.ismount(folder)))


def mount_holding(mounts: Iterable[Mount], content: str) -> Mount | None:
    return next((mount for mount in mounts if content in mount.holds), None)
