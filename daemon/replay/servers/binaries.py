"""Finds PostgreSQL's programs, or installs them."""

import glob
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from daemon.progress import Progress
from monitor.errors import UsageError

BIN_VARIABLE = "PGMEDIC_PG_BIN"
OLDEST_VERSION, INSTALLED_VERSION = 14, 17

_USUAL_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/local/pgsql/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
# Left to itself, Debian's package would create a cluster and start it.
_NO_CLUSTER = "/etc/postgresql-common/createcluster.d/pgmedic.conf"
_APT_SCRIPT = f"""set -e; export DEBIAN_FRONTEND=noninteractive
mkdir -p {Path(_NO_CLUSTER).parent}; trap 'rm -f {_NO_CLUSTER}' EXIT; echo 'create_main_cluster = false' > {_NO_CLUSTER}
apt-get update -qq; apt-get install -qq -y --no-install-recommends postgresql"""


def as_server_user() -> dict[str, Any]:
    """Arguments for subprocess. PostgreSQL refuses to run as root, and must not follow the user's PG* variables."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    if os.geteuid() != 0:
        return {"env": environment, "cwd": "/"}
    nobody = pwd.getpwnam("nobody")
    return {"env": environment, "cwd": "/", "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def postgres_bin(progress: Progress) -> Path:
    if chosen := os.environ.get(BIN_VARIABLE):
        if not _is_usable(Path(chosen)):
            raise UsageError(
                f"{chosen} holds no PostgreSQL {OLDEST_VERSION}+ server that can run: correct {BIN_VARIABLE}."
            )
        return Path(chosen)
    installers = _installers()
    while not (found := next(filter(_is_usable, _candidates(INSTALLED_VERSION)), None)):
        if not (installer := next(installers, None)):
            raise UsageError(
                f"PostgreSQL {OLDEST_VERSION} or later was not found and could not be installed: "
                f"install its server package, or set {BIN_VARIABLE} to the folder that holds initdb."
            )
        _install(*installer, progress)
    return found


def bin_of_version(version: int, progress: Progress) -> Path | None:
    """That major version, from this machine or else from conda-forge."""
    installers = _from_conda(version)
    while not (found := next((one for one in _candidates(version) if version_in(one) == version), None)):
        if not (installer := next(installers, None)):
            return None
        _install(*installer, progress)
    return found


def _install(what: str, command: list[str], progress: Progress) -> None:
    progress(f"No PostgreSQL server was found. Installing {what}: {shlex.join(command)}")
    subprocess.run(command, check=False, stdout=sys.__stderr__)


def _own_prefix(version: int) -> Path:
    # Root's home is closed to the user that the server runs as.
    cache = "/var/cache" if os.geteuid() == 0 else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(cache, "pgmedic", f"postgresql-{version}").expanduser()


def _candidates(own_version: int) -> Iterator[Path]:
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    for pattern in _USUAL_PLACES:
        yield from map(Path, sorted(glob.glob(pattern), reverse=True))  # noqa: PTH207 - an absolute pattern
    yield _own_prefix(own_version) / "bin"


def _is_usable(folder: Path) -> bool:
    return version_in(folder) >= OLDEST_VERSION


def version_in(folder: Path) -> int:
    """0 where there is no server that can run."""
    try:
        told = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True, **as_server_user())
    except OSError:
        return 0
    version = re.search(r"\d+", told.stdout)
    return int(version[0]) if version and (folder / "initdb").exists() else 0


def _from_conda(version: int) -> Iterator[tuple[str, list[str]]]:
    for conda in filter(shutil.which, ("micromamba", "mamba", "conda")):
        options = ["-q", "-y", "-p", str(_own_prefix(version)), "--override-channels", "-c", "conda-forge"]
        yield f"PostgreSQL {version} from conda-forge", [conda, "create", *options, f"postgresql={version}"]


def _installers() -> Iterator[tuple[str, list[str]]]:
    """conda-forge first: it needs no root, and changes nothing outside one folder."""
    yield from _from_conda(INSTALLED_VERSION)
    if shutil.which("brew"):
        yield "Homebrew's", ["brew", "install", f"postgresql@{INSTALLED_VERSION}"]
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if not sudo or shutil.which("sudo"):
        if shutil.which("apt-get"):
            yield "the system's package, with no cluster", [*sudo, "sh", "-c", _APT_SCRIPT]
        if shutil.which("dnf"):
            yield "the system's packages", [*sudo, "dnf", "install", "-y", "postgresql-server", "postgresql-contrib"]
