"""The limits outside cgroups: file handles, inodes and /dev/shm."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from monitor.artifacts import Artifact, ArtifactType
from monitor.host.mounts import PROC, MountEntry, mount_holding_path, mounts_of, through_root_of, usage_of
from monitor.host.shortages import SETTING_OF, Shortage

_SHM = PurePosixPath("/dev/shm")


def system_files(proc: Path = PROC) -> Shortage:
    with suppress(OSError, ValueError):
        allocated, free, limit = map(int, (proc / "sys/fs/file-nr").read_text().split())
        return Shortage("system_files", SETTING_OF["system_files"], limit, allocated - free)
    return Shortage("system_files", SETTING_OF["system_files"])


def open_files_limit(pid: int) -> int | None:
    """How many a process has open says nothing: a backend keeps as many as it may, by design."""
    with suppress(OSError):
        if found := re.search(r"^Max open files +(\d+)", (PROC / str(pid) / "limits").read_text(), re.MULTILINE):
            return int(found[1])
    return None


def shm_size(pid: int) -> int | None:
    mount = mount_holding_path(mounts_of(pid), _SHM)
    usage = mount and usage_of(pid, mount)
    return usage.f_blocks * usage.f_frsize if usage else None


def data_mounts(pid: int, data_directory: str, known: Iterable[str]) -> list[MountEntry]:
    """Those of the data, the WAL and the tablespaces, and those of the `known` paths."""
    data = PurePosixPath(data_directory)
    places, folder = [data, *map(PurePosixPath, known)], through_root_of(pid, data)
    links = [folder / "pg_wal"]
    with suppress(OSError):
        links += (folder / "pg_tblspc").iterdir()
    for link in links:
        with suppress(OSError):
            places.append(data / os.readlink(link))  # noqa: PTH115 - the target is a path of the server's, not of ours
    mounts = mounts_of(pid)
    return list(dict.fromkeys(filter(None, (mount_holding_path(mounts, place) for place in places))))


def inodes(pid: int, mounts: Iterable[MountEntry]) -> Iterator[Shortage]:
    """A file system that makes inodes as it needs them, such as btrfs, reports none."""
    for mount in mounts:
        if (usage := usage_of(pid, mount)) and usage.f_files:
            subject = Artifact(ArtifactType.MOUNT, str(mount.point))
            # XFS counts the inodes that would fit in its free blocks, so a full disk seems to lack them too.
            is_space_scarcer = usage.f_bavail <= usage.f_favail < usage.f_files / 2
            yield Shortage("inodes", subject, usage.f_files, 0 if is_space_scarcer else usage.f_files - usage.f_favail)
