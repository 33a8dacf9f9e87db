"""What an administrator does to a throwaway server: settings, WAL, client programs and small volumes."""

import subprocess
from pathlib import Path

from psycopg import sql

from daemon.replay.servers.binaries import as_server_user
from daemon.replay.servers.cluster import SUPERUSER, Cluster
from daemon.replay.stage import DidNotHold, Stage

MEGABYTE = 2**20
SEGMENT_BYTES = 16 * MEGABYTE

# It waits for its input to close, which happens even if we are killed outright. Lazily: the server has files open.
_UNMOUNT = 'read line; umount -l "$0"; rmdir "$0" "$1"'


def configure(stage: Stage, setting: str, value: str, *, on: Cluster | None = None) -> None:
    stage.admin(f"ALTER SYSTEM SET {setting} = {sql.quote(value)}", on=on)
    stage.admin("SELECT pg_reload_conf()", on=on)


def finish_segments(stage: Stage, count: int) -> None:
    """Stands in for hours of writing: each WAL segment takes its full room, and costs almost no time."""
    with stage.cluster.connect(stage.database) as connection:
        for _ in range(count):
            connection.execute("SELECT pg_current_xact_id()")  # An untouched segment is not switched.
            connection.execute("SELECT pg_switch_wal()")


def run_client(stage: Stage, program: str, *arguments: str, is_read: bool) -> None:
    """One of PostgreSQL's programs. If its output is not read it hangs, until the episode or this process ends."""
    output = subprocess.DEVNULL if is_read else subprocess.PIPE
    command = [str(stage.cluster.bin_dir / program), *arguments]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL)
    stage.enter_context(process)
    stage.callback(process.kill)


def new_folder(stage: Stage) -> Path:
    """Inside the cluster's folder, and the server's own."""
    folder = stage.cluster.folder.resolve() / stage.names.plain()
    subprocess.run(["mkdir", "-m", "700", folder], check=True, **as_server_user())
    return folder


def mount_volume(stage: Stage, megabytes: int, at: Path | None = None) -> Path:
    """A tmpfs inside the cluster's folder, so that filling it costs the machine nothing."""
    point = (at or new_folder(stage)).resolve()
    owner = point.stat()
    options = f"size={megabytes}m,mode=700,uid={owner.st_uid},gid={owner.st_gid}"
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", point], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise DidNotHold("This fault mounts a small tmpfs, and mounting is not permitted here.") from error
    command: list[str | Path] = ["sh", "-c", _UNMOUNT, point, stage.cluster.folder]
    cleaner = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
    stage.callback(cleaner.communicate)
    return point


def add_tablespace(stage: Stage, volume: Path) -> str:
    """Returns the clause that puts a table there."""
    name = stage.names.plain()
    stage.admin(f"CREATE TABLESPACE {name} OWNER app LOCATION {sql.quote(str(volume))}")
    return f"TABLESPACE {name}"


def move_wal(stage: Stage, volume: Path) -> None:
    usual = stage.cluster.data_dir / "pg_wal"
    stage.cluster.stop()
    subprocess.run(["mv", usual, volume], check=True, **as_server_user())
    usual.symlink_to(volume / usual.name)
    stage.cluster.start()


def keep_switching(stage: Stage) -> None:
    """Stands in for a server that fills a segment every few seconds."""
    stage.load("SELECT pg_switch_wal()", clients=1, pause=3, role=SUPERUSER)
