"""A private PgBouncer on loopback, in front of a throwaway cluster."""

import os
import shutil
import subprocess
import time
from collections.abc import Mapping
from typing import Any, Self

import psycopg

from daemon.replay.servers.binaries import as_server_user
from daemon.replay.servers.cluster import APPLICATION_ROLE, FIXING_ROLE, SUPERUSER, WATCHING_ROLE, Cluster, free_port
from monitor.errors import PgmedicError

BIN_VARIABLE = "PGMEDIC_PGBOUNCER"
START_TIMEOUT_SECONDS = 30
# It waits for its input to close, which happens even if we are killed outright.
_RUN = '"$0" "$1" </dev/null & read line; kill -9 $!; wait'


def pgbouncer_program() -> str | None:
    return os.environ.get(BIN_VARIABLE) or shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


class PgBouncer:
    """The watching role is in stats_users, and the superuser in admin_users."""

    def __init__(self, cluster: Cluster, settings: Mapping[str, object], databases: Mapping[str, str] = {}) -> None:
        """`databases` are entries beside the one that leads to each of the cluster's."""
        self._cluster, self.port = cluster, free_port()
        self._databases: Mapping[str, object] = {"*": f"host=127.0.0.1 port={cluster.port}", **databases}
        self._file, self.log = (cluster.folder / f"pgbouncer-{self.port}.{suffix}" for suffix in ("ini", "log"))
        self._pid_file, users = self._file.with_suffix(".pid"), self._file.with_suffix(".users")
        roles = (SUPERUSER, WATCHING_ROLE, FIXING_ROLE, APPLICATION_ROLE)
        users.write_text("".join(f'"{role}" "{cluster.password}"\n' for role in roles))
        self._settings: Mapping[str, object] = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pidfile": self._pid_file,
            "logfile": self.log,
            "auth_type": "md5",
            "auth_file": users,
            "admin_users": SUPERUSER,
            "stats_users": WATCHING_ROLE,
            "pool_mode": "transaction",
            "server_login_retry": 1,
            **settings,
        }

    def __enter__(self) -> Self:
        databases, settings = (
            "".join(f"{k} = {v}\n" for k, v in one.items()) for one in (self._databases, self._settings)
        )
        self._file.write_text(f"[databases]\n{databases}[pgbouncer]\n{settings}")
        with (output := self._file.with_suffix(".out")).open("w") as log:
            command = ["sh", "-c", _RUN, pgbouncer_program() or "pgbouncer", str(self._file)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, **as_server_user())
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while "process up" not in (said := output.read_text()):
            if "FATAL" in said or time.monotonic() > deadline:
                self.stop()
                raise PgmedicError(f"PgBouncer did not start: {' '.join(said.split()[-40:])}")
            time.sleep(0.02)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        if self._process.returncode is None:
            self._process.communicate()

    @property
    def pid(self) -> int:
        return int(self._pid_file.read_text())

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def dsn(self, database: str = "pgbouncer", role: str = WATCHING_ROLE) -> str:
        return self._cluster.dsn(database, role).replace(f":{self._cluster.port}/", f":{self.port}/")

    def connect(self, database: str, role: str = APPLICATION_ROLE, **options: Any) -> psycopg.Connection[Any]:
        return psycopg.connect(self.dsn(database, role), autocommit=True, prepare_threshold=None, **options)

    def admin(self, command: str) -> list[dict[str, Any]]:
        with self.connect("pgbouncer", SUPERUSER, row_factory=psycopg.rows.dict_row) as connection:
            cursor = connection.execute(command)
            return [] if cursor.description is None else cursor.fetchall()
