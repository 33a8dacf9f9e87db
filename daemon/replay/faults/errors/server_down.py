"""The server is gone, and its log and its host say why."""

import os
import shutil
import signal
from contextlib import suppress

import psycopg

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import SEGMENT_BYTES, finish_segments, mount_volume, move_wal
from daemon.replay.props.gauges import times_logged
from daemon.replay.props.ledger import Ledger
from daemon.replay.stage import Stage, wait_for
from monitor.errors import PgmedicError

NO_RESTART = {"restart_after_crash": "off"}


def _with_a_client(stage: Stage) -> int:
    """Returns its pid. It does not reconnect, because the port may be another server's once this one is gone."""
    ledger = Ledger(stage)
    return stage.session("BEGIN", ledger.update % 1).info.backend_pid


def _await_exit(stage: Stage) -> None:
    wait_for(lambda: not (stage.cluster.data_dir / "postmaster.pid").exists())
    stage.cluster.stop()


def _down(stage: Stage, *as_right: str) -> Truth:
    objects = f"database:{stage.database}", *as_right
    return Truth(lambda: not stage.cluster.is_running, objects)


@fault("server_down")
def stopped_by_an_administrator(stage: Stage) -> Play:
    _with_a_client(stage)
    yield None

    stage.cluster.stop()
    yield _down(stage)


@fault("server_down")
def postmaster_killed(stage: Stage) -> Play:
    """As the kernel does when memory runs out: the log says next to nothing, and the pid file stays."""
    _with_a_client(stage)
    yield None

    def release_shared_memory() -> None:
        """Only a new start removes what the killed server left."""
        if not stage.cluster.is_running:
            with suppress(PgmedicError):
                stage.cluster.start()

    stage.cluster.stop(signal.SIGKILL)
    stage.callback(release_shared_memory)
    yield _down(stage)


@fault("server_down", settings=NO_RESTART)
def backend_killed_and_no_restart(stage: Stage) -> Play:
    pid = _with_a_client(stage)
    yield None

    os.kill(pid, signal.SIGKILL)
    _await_exit(stage)
    yield _down(stage)


@fault("server_down")
def restart_with_a_broken_access_file(stage: Stage) -> Play:
    _with_a_client(stage)
    yield None

    with (stage.cluster.data_dir / "pg_hba.conf").open("a") as file:
        file.write(f"host all {stage.names.plain()} 127.0.0.1/32 scram-sha256\n")
    stage.cluster.stop()
    with suppress(PgmedicError):
        stage.cluster.start()
    yield _down(stage)


@fault("server_down", "disk_full", settings=NO_RESTART)
def no_room_for_wal(stage: Stage) -> Play:
    volume = mount_volume(stage, 65)
    move_wal(stage, volume)
    _with_a_client(stage)
    yield None

    with suppress(psycopg.Error):
        finish_segments(stage, shutil.disk_usage(volume).total // SEGMENT_BYTES + 2)
    _await_exit(stage)
    yield _down(stage, f"mount:{volume}")


@fault("server_down")
def backend_killed_and_back_again(stage: Stage) -> Play:
    pid = _with_a_client(stage)
    yield None

    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: times_logged(stage.cluster, "ready to accept connections") > 1)
    yield Truth(lambda: times_logged(stage.cluster, "by signal 9") > 0, (f"database:{stage.database}",))
