"""Databases, services and commands as the tests drive them."""

import json
import logging
import subprocess
import sys
import threading
import time
import tomllib
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psutil
import psycopg
from psycopg import sql

from daemon.config import validate_config
from daemon.incidents.requests import Act, Diagnose
from daemon.replay.servers.load import Load
from monitor.collectors.pressure import PressureCollector
from tests import forked

log = logging.getLogger(__name__)

PROGRAM = [sys.executable, "-m", "daemon"]
QUICK = {
    "monitor": {"sessions_interval": 0.25, "counters_interval": 1},
    "search": {"debounce": 0.2},
    "rules": {"SlowQueries": {"for": 1, "resolve_after": 1}, "LockQueue": {"above": 2, "for": 0.5, "resolve_after": 1}},
}
QUICK_TOML = """
[monitor]
sessions_interval = 0.25
counters_interval = 1
[search]
debounce = 0.2
[rules.LockQueue]
above = 2
for = 0.5
resolve_after = 1
"""

ANY_HOST = Path(__file__).with_name("any_host.toml")
OF_THE_MACHINE = tomllib.loads(ANY_HOST.read_text())["rules"]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


class Database(ExitStack):
    """A new database, with whatever clients a test starts in it."""

    def __init__(self, cluster, name, **options):
        super().__init__()
        self.cluster, self.name = cluster, name
        cluster.add_database(name, **options)
        self.callback(self._drop)
        self.dsn, self.admin_dsn = cluster.dsn(name, "pgmedic"), cluster.dsn(name, "fixer")

    def _drop(self):
        # Its statements would stay in a shared server's pg_stat_statements, and at last evict a later test's.
        with suppress(psycopg.Error):
            self.ask("SELECT pg_stat_statements_reset(0, oid, 0) FROM pg_database WHERE datname = current_database()")
        with suppress(psycopg.OperationalError), self.cluster.connect() as connection:
            connection.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(self.name)))

    def run(self, statement, parameters=None, role="app"):
        with self.cluster.connect(self.name, role) as connection:
            cursor = connection.execute(statement, parameters)
            return None if cursor.description is None else cursor.fetchall()

    def ask(self, query, *parameters):
        return self.run(query, parameters or None, "postgres")[0][0]

    def session(self, *statements, application="", role="app"):
        connection = self.cluster.connect(self.name, role, application_name=application)
        self.callback(connection.close)
        for statement in statements:
            connection.execute(statement)
        return connection

    def running(self, statement, *, after=(), application="", waits_for="Lock"):
        """A session that is stuck in the statement."""
        connection = self.session(*after, application=application)
        pid = connection.info.backend_pid

        def run():
            with suppress(psycopg.Error):
                connection.execute(statement)

        self.in_background(run)
        self.callback(self.ask, "SELECT pg_terminate_backend(%s)", pid)
        wait_for(lambda: self.ask("SELECT wait_event_type FROM pg_stat_activity WHERE pid = %s", pid) == waits_for)
        return pid

    def in_background(self, work):
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self.callback(thread.join)

    def load(self, statement, values=None, *, clients=2, pause=0.002, setup=None):
        """With `values`, the driver sends them apart from the text."""

        def work(connection, chance):
            if setup:
                connection.execute(setup)
            connection.execute(statement, values(chance) if values else None)

        load = self.enter_context(Load(self.cluster.dsn(self.name, "app"), work, clients=clients, pause=pause))
        wait_for(lambda: load.latencies or load.errors)
        assert not load.errors
        return load

    def is_connected(self, pid):
        return self.ask("SELECT count(*) FROM pg_stat_activity WHERE pid = %s", pid) == 1

    def indexes(self):
        listing = "SELECT indexdef FROM pg_indexes WHERE schemaname <> 'pg_catalog' AND indexname NOT LIKE '%pkey'"
        return [definition for (definition,) in self.run(listing)]


def configure(db, state_dir, target=(), **sections):
    sections["rules"] = OF_THE_MACHINE | sections.get("rules", {})
    watched = {"name": "prod", "dsn": db.dsn, "admin_dsn": db.admin_dsn, **dict(target)}
    raw = {"state_dir": state_dir, "server": {"listen": "127.0.0.1:0"}, "targets": [watched], **sections}
    return validate_config(raw, "the test")


def diagnose(runtime, watch=1.5, **options):
    incident = runtime.store.get(runtime.handle(Diagnose(target="prod", watch=watch, **options), log.info))
    assert_grounded(incident, runtime.handlers["prod"].watcher.target.server.home_database)
    return incident


def act(runtime, verb, incident, number=1, fix_id=None):
    runtime.handle(Act(verb=verb, incident_id=incident.id, number=number, fix_id=fix_id, by="a test"), log.info)
    return runtime.store.get(incident.id)


def assert_grounded(incident, home):
    assert incident.status != "failed"
    assert not [spot for spot in incident.blind_spots if "pgmedic's log" in spot]
    assert set(incident.inspected) == {artifact for node in incident.search for artifact in node.read}
    for cause in incident.causes:
        assert cause.evidence[0].startswith(("alert:", "note:"))
        assert cause.evidence[-1] == cause.object
        for step in cause.evidence[1:]:
            assert step in incident.inspected or (
                cause.database != home and f"{step}@{cause.database}" in incident.inspected
            )


def named(incident):
    return [(cause.kind, cause.object) for cause in incident.causes]


def command(*arguments, on_any_host=True, **options):
    if on_any_host and "--dsn" in arguments and "--config" not in arguments:
        arguments = (*arguments, "--config", ANY_HOST)
    if set(options) <= {"cwd"}:
        return forked.run(list(map(str, arguments)), **options)
    return subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def alert_body(name="DatabaseSlow", starts_at=None, status="firing", **labels):
    alert = {
        "status": status,
        "labels": {"alertname": name, **labels},
        "startsAt": (starts_at or datetime.now(UTC)).isoformat(),
        "endsAt": "0001-01-01T00:00:00Z",
    }
    return json.dumps({"version": "4", "status": status, "alerts": [alert]}).encode()


def http(url, body=None, method=None, headers=()):
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", **dict(headers)}, method=method)
    try:
        response = urllib.request.urlopen(request, timeout=30)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers.get(
            "Content-Type", ""
        ) and text else text


def http_with_token(base_url, state_dir, path, body=None, method=None, headers=()):
    """With the token that the service has made, if it has, unless the headers hold another."""
    file = Path(state_dir, "token")
    bearer = {"Authorization": f"Bearer {file.read_text()}"} if file.exists() else {}
    return http(base_url + path, body, method, bearer | dict(headers))


@dataclass
class RunningService:
    service: object
    runtime: object

    def http(self, path, body=None, **options):
        return http_with_token(self.service.url, self.runtime.config.state_dir, path, body, **options)

    def incidents(self):
        return self.runtime.store.newest(100)

    def wait_for(self, condition):
        return wait_for(lambda: next(filter(condition, self.incidents()), None))

    @property
    def watcher(self):
        return self.runtime.handlers["prod"].watcher

    def wait_for_cause(self, kind):
        return self.wait_for(lambda incident: kind in dict(named(incident)))


def failures(watcher):
    return {state.collector.name: str(state.failure) for state in watcher.states.values() if state.failure}


def wait_for_reads(watcher, count=2):
    """Until the counters have been read that many more times."""
    for _ in range(count):
        wait_for(partial(_has_read_since, watcher, time.time()))


def _has_read_since(watcher, moment):
    return (watcher.states[PressureCollector].succeeded_at or 0) > moment


def server_log(cluster):
    return "".join(file.read_text(errors="replace") for file in (cluster.data_dir / "log").iterdir())


@contextmanager
def frozen(*processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def processes_of(cluster):
    postmaster = psutil.Process(int((cluster.data_dir / "postmaster.pid").read_text().split()[0]))
    return [postmaster, *postmaster.children()]
