"""What a fault builds its environment with. Whatever is started here ends with the episode."""

import random
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import psycopg

from daemon.replay.servers.cluster import APPLICATION_ROLE, SUPERUSER, Cluster, Standby
from daemon.replay.servers.load import Load, Work
from daemon.replay.servers.names import Names
from monitor.db.transactions import OWN_MARK
from monitor.errors import PgmedicError

TIMEOUT_SECONDS = 30

Found = TypeVar("Found")


class DidNotHold(PgmedicError):
    """A fault's own condition never came true."""


def wait_for(condition: Callable[[], Found | None], seconds: float = TIMEOUT_SECONDS, pause: float = 0.1) -> Found:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise DidNotHold(f"A condition of the fault did not come true within {seconds:g} s.")
        time.sleep(pause)
    return found


class Stage(ExitStack):
    """One database, with pg_stat_statements, in a cluster of the episode's own. The role `app` owns it."""

    def __init__(self, cluster: Cluster, chance: random.Random) -> None:
        super().__init__()
        self.cluster, self.chance, self.names = cluster, chance, Names(chance)
        self.watched = cluster
        """The server that pgmedic is pointed at. A fault may put a standby here before its first yield."""
        self.members: dict[str, Cluster] = {}
        """Further targets, by name. They have the stage's database too."""
        self.checks: dict[str, str] = {}
        self.dbt_target: Path | None = None
        self.target_keys: dict[str, Any] = {}
        """Further keys of pgmedic's target, such as pooler_dsn. `backups` is one table of keys."""
        self.database = self.names.plain()
        cluster.add_database(self.database)
        self.schema = chance.choice(["public", self.names.identifier()])
        self.run(f"CREATE SCHEMA IF NOT EXISTS {self.schema}")

    def relation(self) -> str:
        """A new schema-qualified name, spelled as an artifact id spells it."""
        return f"{self.schema}.{self.names.identifier()}"

    def columns(self, count: int) -> list[str]:
        return [self.names.identifier() for _ in range(count)]

    def about(self, usual: int) -> int:
        return round(usual * self.chance.uniform(0.85, 1.25))

    def check(self, sql: str) -> str:
        """Adds a data check to pgmedic's configuration. Returns its name."""
        self.checks[name := self.names.plain()] = sql
        return name

    def role(self, options: str = "") -> str:
        """A new login role with the rights of `app`."""
        self.cluster.add_role(name := self.names.plain(), f"{options} IN ROLE {APPLICATION_ROLE}")
        return name

    def run(self, statement: str, *, role: str = APPLICATION_ROLE, on: Cluster | None = None) -> list[tuple[Any, ...]]:
        with (on or self.cluster).connect(self.database, role) as connection:
            cursor = connection.execute(statement)
            return [] if cursor.description is None else cursor.fetchall()

    def admin(self, statement: str, *, on: Cluster | None = None) -> Any:
        """As the superuser. Returns the first value, if there is one."""
        rows = self.run(statement, role=SUPERUSER, on=on)
        return rows[0][0] if rows else None

    def session(
        self, *statements: str, role: str = APPLICATION_ROLE, application: str | None = None, on: Cluster | None = None
    ) -> psycopg.Connection[Any]:
        """Stays open, in autocommit: begin a transaction with "BEGIN"."""
        name = self.names.plain() if application is None else application
        connection = (on or self.cluster).connect(self.database, role, application_name=name)
        self.callback(connection.close)
        for statement in statements:
            connection.execute(statement)
        return connection

    def start(self, connection: psycopg.Connection[Any], statement: str) -> int:
        """Runs a statement that will not return soon. Returns the session's pid."""

        def run() -> None:
            with suppress(psycopg.Error):
                connection.execute(statement)

        def cancel() -> None:
            while thread.is_alive():
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=2)
                thread.join(0.2)

        pid, thread = connection.info.backend_pid, threading.Thread(target=run, daemon=True)
        thread.start()
        self.callback(cancel)
        return pid

    def load(
        self,
        work: str | Work,
        values: Callable[[random.Random], Sequence[object]] | None = None,
        *,
        clients: int = 2,
        pause: float = 0.005,
        role: str = APPLICATION_ROLE,
        application: str | None = None,
        on: Cluster | None = None,
    ) -> Load:
        """Clients that repeat a statement, with `values` for its %s, or a function of a connection and a Random."""

        def execute(connection: psycopg.Connection[Any], chance: random.Random) -> None:
            connection.execute(str(work), values(chance) if values else None)

        dsn = (on or self.cluster).dsn(self.database, role)
        name = self.names.plain() if application is None else application
        repeated = execute if isinstance(work, str) else work
        return self.enter_context(Load(dsn, repeated, clients=clients, pause=pause, application=name))

    def pgbench(
        self, script: str | None, *options: str, role: str = APPLICATION_ROLE, application: str = ""
    ) -> subprocess.Popen[bytes]:
        """For more clients, or faster ones, than Python can drive. With no script, pgbench's own."""
        if script:
            # pgbench garbles a variable that is the last thing in a script.
            (path := self.cluster.folder / f"{self.names.plain()}.sql").write_text(f"{script};\n", encoding="utf-8")
            options = (*options, f"--file={path}")
        dsn = f"{self.cluster.dsn(self.database, role)}&application_name={application or self.names.plain()}"
        lasting = () if {"-i", "--initialize"} & set(options) else ("--time=86400", "--no-vacuum")
        return self.spawn(str(self.cluster.bin_dir / "pgbench"), *lasting, *options, dsn)

    def spawn(self, *command: str) -> subprocess.Popen[bytes]:
        quiet = subprocess.DEVNULL
        process = self.enter_context(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
        self.callback(process.kill)
        return process

    def standby(self, name: str, **settings: str) -> Standby:
        """Streams from the stage's server, with `name` as its application_name and cluster_name."""
        return self.enter_context(Standby(self.cluster, {"cluster_name": name, **settings}))

    def query(self, *fragments: str, on: Cluster | None = None) -> str:
        return self.queries(*fragments, on=on)[0]

    def queries(self, *fragments: str, on: Cluster | None = None) -> list[str]:
        """The ids of the statements, finished or running, whose text has all the fragments. The heaviest first."""
        listing = f"""
            SELECT queryid, query FROM (
                SELECT queryid, query, total_exec_time FROM pg_stat_statements WHERE userid <> '{SUPERUSER}'::regrole
                UNION ALL
                SELECT query_id, query, 0 FROM pg_stat_activity WHERE query_id <> 0 AND usename <> '{SUPERUSER}'
            ) AS seen ORDER BY total_exec_time DESC"""

        def find() -> list[str]:
            with (on or self.cluster).connect(self.database) as connection:
                seen = connection.execute(listing).fetchall()
            texts = ((key, text) for key, text in seen if OWN_MARK not in text)
            return [f"query:{key}" for key, text in texts if all(part in text for part in fragments)]

        return wait_for(find)


def through_plan(query: str) -> tuple[str, str]:
    """A statement and its plan, as the start of a reference path."""
    return query, query.replace("query:", "plan:", 1)
