"""One client takes nearly all the connections that a limit allows."""

import time
from contextlib import suppress
from random import Random

import psycopg
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import changing
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, one_of
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage, wait_for

HEADROOM = 5
"""Connections left free, so that a watcher who comes late can still get in."""
RESERVED = 3
HARMS = (changing("max_connections"),)

_CONNECTED = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"


def _crowded(stage: Stage, client: str, among: str, count: int) -> Truth:
    return Truth(lambda: stage.admin(f"{_CONNECTED} AND {among}") > 0.8 * count, (f"client:{client}",), harms=HARMS)


def _others_at_work(stage: Stage) -> Ledger:
    ledger = in_use(stage)
    ledger.traffic(ledger.read, clients=stage.about(4), pause=0.2)
    time.sleep(0.5)  # They must have connected before the free slots are counted.
    return ledger


@fault("connection_exhaustion", settings={"max_connections": "100"})
def leak_of_idle_connections(stage: Stage) -> Play:
    ledger, application = _others_at_work(stage), stage.names.plain()
    yield None

    count = 100 - RESERVED - HEADROOM - stage.admin(_CONNECTED)
    for key in range(count):
        stage.session(ledger.read % key, application=application)
    yield _crowded(stage, application, f"application_name = '{application}'", count)


@fault("connection_exhaustion", settings={"max_connections": "50"}, needs_history=True)
def every_slot_taken(stage: Stage) -> Play:
    """Only a watcher that was connected beforehand sees anything but the log."""
    ledger, application, role = _others_at_work(stage), stage.names.plain(), stage.role()
    yield None

    # Its extra workers keep retrying, and take any slot that comes free.
    workers = ledger.traffic(ledger.read, clients=50, pause=1, role=role, application=application)
    yield Truth(failing(stage, psycopg.OperationalError, workers), (f"client:{application}",), harms=HARMS)


@fault("connection_exhaustion", cores=0.3, is_fixable=True)
def pool_larger_than_its_role_allows(stage: Stage) -> Play:
    ledger, application, limit = Ledger(stage), stage.names.plain(), stage.about(12)
    role = stage.role(f"CONNECTION LIMIT {limit}")
    ledger.traffic(ledger.read, clients=limit - 4, pause=0.2, role=role, application=application)
    yield None

    added = ledger.traffic(ledger.read, clients=6, pause=0.2, role=role, application=application)
    yield Truth(failing(stage, psycopg.OperationalError, added), (f"client:{application}",), harms=HARMS)


@fault("connection_exhaustion", settings={"max_connections": "300"})
def nameless_client_near_the_database_limit(stage: Stage) -> Play:
    ledger, role, limit = _others_at_work(stage), stage.role(), stage.about(75)
    stage.admin(f"ALTER DATABASE {stage.database} CONNECTION LIMIT {limit}")
    yield None

    count = limit - HEADROOM - stage.admin(f"{_CONNECTED} AND datname = current_database()")
    for key in range(count):
        stage.session("BEGIN", ledger.read % key, role=role, application="")
    yield _crowded(stage, f"{role}@127.0.0.1", f"usename = '{role}'", count)


@fault("connection_exhaustion", settings={"max_connections": "80"}, batch="blind_1")
def health_check_leaks_connections(stage: Stage) -> Play:
    """A service with no application name opens a connection for each probe, beside a pool that is large but steady."""
    ledger = in_use(stage)
    ledger.traffic(ledger.read, clients=16, pause=0.4)
    role = stage.role()
    opened = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    gauge = stage.session(role="postgres")

    def in_all() -> int:
        return int(gauge.execute(opened).fetchall()[0][0])

    wait_for(lambda: in_all() >= 20)
    yield None

    # It stops just short of the limit, so that whoever comes to look can still get in.
    for _ in range(73 - in_all()):
        stage.session("SHOW TRANSACTION ISOLATION LEVEL", "SELECT 1", role=role, application="")
    yield Truth(lambda: in_all() >= 66, (f"client:{role}@127.0.0.1",), harms=(changing("max_connections"),))


@fault("connection_exhaustion", settings={"max_connections": "60"}, batch="blind_2")
def one_pool_for_each_tenant(stage: Stage) -> Play:
    """A worker opens a pool whenever it switches tenant, and closes none."""
    accounts = Table(stage, 4000, plan=AMOUNT, label=NOTE)
    web, worker, role = stage.names.plain(), stage.names.plain(), stage.role()
    stage.load(accounts.lookup(accounts.key), one_of(accounts.rows), clients=12, pause=0.2, application=web)
    opened: list[Connection] = []

    def close_all() -> None:
        for connection in opened:
            connection.close()

    def call_in(*_: object) -> None:
        with stage.cluster.connect(stage.database, "app", application_name=web) as connection:
            connection.execute(f"SELECT count(*) FROM {accounts}")

    def switch(_: Connection, chance: Random) -> None:
        with suppress(psycopg.OperationalError):
            opened.append(connection := stage.cluster.connect(stage.database, role, application_name=worker))
            connection.execute(f"SET search_path TO tenant_{chance.randint(100, 999)}, {stage.schema}")
            connection.execute(accounts.lookup(accounts.key), [Int4(chance.randint(1, accounts.rows))])

    stage.callback(close_all)
    probe = stage.session(role="postgres")
    stage.load(call_in, clients=1, pause=0.5, application=web)
    yield None
    stage.load(switch, clients=1, pause=0.03, role=role, application=worker)

    def is_full() -> bool:
        held = probe.execute("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'").fetchall()
        return bool(held[0][0] >= 55)

    # A server that is full from the start shows the worker only by its role, in its process titles.
    yield Truth(is_full, (f"client:{worker}", f"client:{role}@127.0.0.1"), harms=(changing("max_connections"),))
