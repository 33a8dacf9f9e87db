"""The servers on this host, found without connecting to any."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_SOCKET_PREFIX = ".s.PGSQL."


@dataclass(frozen=True)
class LocalCluster:
    name: str
    port: int
    socket_dir: str
    owner: str = "postgres"
    """The system user. Peer authentication lets it in as the superuser of the same name."""
    log_path: str | None = None
    is_running: bool = True


def local_clusters() -> list[LocalCluster]:
    found: dict[int, LocalCluster] = {}
    for cluster in sorted([*_of_debian(), *_listening()], key=lambda one: not one.is_running):
        found.setdefault(cluster.port, cluster)
    return sorted(found.values(), key=lambda cluster: cluster.port)


def _of_debian() -> Iterator[LocalCluster]:
    if not (lister := shutil.which("pg_lsclusters")):
        return
    with suppress(subprocess.SubprocessError, ValueError, KeyError):
        for one in json.loads(subprocess.run([lister, "--json"], capture_output=True, check=True, timeout=30).stdout):
            # With logging_collector on, the server itself reports where its log is.
            log = None if one["config"].get("logging_collector") == "on" else one["logfile"]
            name, owner = f"{one['version']}-{one['cluster']}", _owner_of(Path(one["pgdata"]))
            yield LocalCluster(name, int(one["port"]), one["socketdir"], owner, log, bool(one["running"]))


def _listening() -> Iterator[LocalCluster]:
    """Anybody may list Unix sockets, whoever owns them. One in a standard folder comes first."""
    paths = {Path(str(one.laddr)) for one in psutil.net_connections("unix") if _SOCKET_PREFIX in str(one.laddr)}
    for path in sorted(paths, key=lambda path: ("run" not in path.parts, path)):
        if (port := path.name.removeprefix(_SOCKET_PREFIX)).isdecimal() and os.path.lexists(path):
            yield LocalCluster(f"port-{port}", int(port), str(path.parent), _owner_of(path))


def _owner_of(path: Path) -> str:
    with suppress(OSError, KeyError):
        return path.owner()
    return "postgres"
