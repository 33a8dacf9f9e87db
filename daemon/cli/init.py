"""The init command."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from daemon.cli import options
from daemon.cli.console import program_name, say, show_either
from monitor.errors import UsageError

if TYPE_CHECKING:
    from daemon.setup.files import NewTarget

_WRITTEN = """Found {found}. Nothing has been changed. Review these files in {folder}:

  {config:<17} the configuration
  pgmedic.service   the systemd unit
  role.sql          the watching role: it sees sessions and statistics, but cannot read tables
  read-data.sql     optional: lets it read tables, for plans, index advice and data checks
  log-fdw.sql       optional, on Amazon RDS: lets that role read the log
  fixing-role.sql   optional: a role that applies the fixes that you approve

Next:

  sudo sh {install}
      Adds a system user and the role, and starts pgmedic. Add --read-data to run read-data.sql too.
  sudo {program} diagnose
      Prints a first report. sudo {program} doctor lists what pgmedic cannot see yet, and how to fix that.

To uninstall: sudo sh {uninstall}"""


def init(
    out: Annotated[Path, Option(metavar="DIR", help="Folder to write the files to.")] = Path("pgmedic-setup"),
    port: Annotated[list[int] | None, Option(metavar="N", help="Only the local server on this port.")] = None,
    config_file: Annotated[
        Path | None, Option("--config", metavar="FILE", help="Write the configuration here, and the rest beside it.")
    ] = None,
    dsn: Annotated[str | None, Option("--dsn", metavar="DSN", help="Watch this server, not the local ones.")] = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: Annotated[Path, Option(metavar="DIR", help="The service's state folder.")] = Path("/var/lib/pgmedic"),
    as_json: options.AsJson = False,
) -> None:
    """Find this host's servers, and write a configuration, a systemd unit and role SQL for review."""
    from daemon.setup.files import NAMES, setup_files
    from daemon.setup.stack import notices, with_stack

    if admin_dsn is not None and dsn is None:
        raise UsageError("--admin-dsn needs a server: give --dsn as well.")
    targets = _local_targets(port or []) if dsn is None else [_named_target(dsn, admin_dsn)]
    targets = list(map(with_stack, targets))
    folder, config_name = (config_file.parent, config_file.name) if config_file else (out, NAMES[0])
    installed = Path(sys.executable).with_name("pgmedic")
    program = [str(installed)] if installed.exists() else [sys.executable, "-m", "daemon"]
    files = setup_files(targets, program, state_dir.expanduser().absolute(), config_name)
    _write(folder, files, config_name)
    names = [target.name for target in targets]
    scripts = {name: shlex.quote(str(folder / f"{name}.sh")) for name in ("install", "uninstall")}
    said = _WRITTEN.format(found=", ".join(names), folder=folder, config=config_name, program=program_name(), **scripts)
    noticed = [notice for target in targets for notice in notices(target, config_name)]
    answer = {"targets": names, "files": [str((folder / name).absolute()) for name in files], "notices": noticed}
    show_either(as_json, answer, "\n\n".join([said, *noticed]))


def _local_targets(ports: list[int]) -> "list[NewTarget]":
    from daemon.setup.clusters import local_clusters
    from daemon.setup.files import target_for
    from monitor.pooler.local import local_poolers

    pooler_ports = [pooler.port for pooler in local_poolers() if pooler.is_running]
    clusters = [cluster for cluster in local_clusters(pooler_ports) if not ports or cluster.port in ports]
    for cluster in clusters:
        if not cluster.is_running:
            say(f"{cluster.name} (port {cluster.port}) is not running, and is left out.")
    running = [cluster for cluster in clusters if cluster.is_running]
    if (missing := set(ports) - {cluster.port for cluster in running}) or not running:
        where = f"port {min(missing)} of this host" if missing else "this host"
        raise UsageError(
            f"No running server with a Unix socket was found on {where}: start it, or name one with --dsn."
        )
    return [target_for(cluster) for cluster in running]


def _named_target(dsn: str, admin_dsn: str | None) -> "NewTarget":
    from daemon.config import checked_dsn
    from daemon.setup.files import NewTarget
    from monitor.db.dsn import address_of

    if admin_dsn is not None:
        checked_dsn(admin_dsn, "--admin-dsn")
    return NewTarget(address_of(checked_dsn(dsn, "--dsn")), dsn, admin_dsn)


def _write(folder: Path, files: dict[str, str], private: str) -> None:
    """Writes nothing if that would replace a file that somebody has edited."""
    try:
        for name, content in files.items():
            if (folder / name).exists() and (folder / name).read_bytes() != content.encode():
                raise UsageError(f"{folder / name} already exists and is different: move it away, or use --out.")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).touch(0o600 if name == private else 0o644)  # A DSN can hold a password.
            (folder / name).write_text(content, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write to {folder} ({error.strerror}): name another folder with --out.") from None
