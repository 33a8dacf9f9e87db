"""A real PgBouncer in front of a calm server."""

import re
import time
from unittest import mock

import psutil
import pytest

from diagnosis.causes.findings.pool_sizes import sizing_of
from diagnosis.tools.resources.pools import PoolState, inspect_pool
from monitor.alerting.alerts import parse_body
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.log import LOG
from monitor.collectors.pooler.sampler import _pool
from monitor.config import HistoryConfig
from monitor.db import connection
from monitor.history.store import HistoryFile
from monitor.host.server_size import ServerSize
from monitor.logs.parse import LogEntry
from monitor.pooler.samples import POOLERS, Pool, PoolerSample
from monitor.signals import Metric
from profiler.window import Window
from reports.markdown import render_report
from tests.harness import QUICK, alert_body, diagnose, frozen, named, wait_for
from tests.pools import pooled_load, pooled_session, wait_for_queue

pytestmark = pytest.mark.slow


@pytest.fixture
def diagnosed(db, open_runtime):
    def look(pooler, watch=1.5, alert=None, **target):
        runtime = open_runtime(db, target={"pooler_dsn": pooler.dsn(), **target})
        incident = diagnose(runtime, watch, alerts=parse_body(alert_body(alert)) if alert else [])
        report = render_report(incident)
        return incident, report

    return look


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(connection, "STATEMENT_SECONDS", 1)
    monkeypatch.setattr(connection, "GRACE_SECONDS", 0.5)


def test_a_small_pool_gets_a_size_that_ends_the_queue(db, pgbouncer, diagnosed):
    pooler = pgbouncer(db, default_pool_size=2)
    pooled_load(db, pooler, clients=14)
    wait_for_queue(pooler, 0.1)

    incident, report = diagnosed(pooler, alert="PGBouncerHighClientWaitTime")

    assert named(incident) == [("pool_exhaustion", f"pool:{db.name}/app")]
    assert incident.causes[0].certainty == "confirmed"
    assert "so the pool is too small" in report and "so it allows that many" in report
    assert {Metric.POOL_WAIT, Metric.POOL_WAITERS} <= {series.metric for series in incident.charts}
    held, waited = (float(re.search(rf"{words} ([\d.]+) ms", report)[1]) for words in ("keeps one for", "wait up to"))
    assert held < waited / 2
    size = int(report.split("from 2 to ")[1].partition(",")[0])
    pooler.admin(f"SET default_pool_size = {size}")
    wait_for(lambda: any(row["sv_active"] > 6 and not row["cl_waiting"] for row in pooler.admin("SHOW POOLS")))


def test_a_size_that_max_connections_does_not_allow_is_not_offered(own_cluster, new_database, pgbouncer, open_runtime):
    db = new_database(on=own_cluster(max_connections="16"))
    pooler = pgbouncer(db, default_pool_size=2)
    pooled_load(db, pooler, clients=25)
    wait_for_queue(pooler, 0.2)

    report = render_report(diagnose(open_runtime(db, target={"pooler_dsn": pooler.dsn()})))

    assert "max_connections leaves clients 13 connections" in report and "so it allows only" in report
    assert int(report.split("from 2 to ")[1].partition(",")[0]) <= 9


def test_the_room_on_the_server_is_shared_among_the_poolers(own_cluster, new_database, pgbouncer, open_runtime):
    db = new_database(on=own_cluster(max_connections="23"))
    poolers = [pgbouncer(db, default_pool_size=2) for _ in range(2)]
    for pooler in poolers:
        pooled_load(db, pooler, clients=14)
        wait_for_queue(pooler, 0.1)

    report = render_report(diagnose(open_runtime(db, target={"pooler_dsn": [one.dsn() for one in poolers]})))

    assert "2 pools would grow" in report
    assert 2 * int(report.split("from 2 to ")[1].partition(",")[0]) <= 0.8 * 20


def test_a_queue_that_goes_on_comes_before_a_worse_one_that_is_over(tmp_path):
    history, now = HistoryFile(tmp_path / "history.db", HistoryConfig()).of("prod"), time.time()

    def sample(address, wait):
        return PoolerSample(address, (Pool("shop", "app", "shop", "transaction", 1, 2, int(wait > 0), wait, 1, 1),))

    history.append(POOLERS, now - 2, [sample("earlier", 9), sample("later", 0)])
    history.append(POOLERS, now - 1, [sample("earlier", 0), sample("later", 1)])
    refusal = LogEntry(now - 1, "FATAL", 'database "typo" does not exist', "", "", None, 7, None, None, None)
    history.append(LOG, now - 1, [refusal])

    context = mock.Mock(window=Window(history, now - 3, now))
    state = inspect_pool.function(context, Artifact(ArtifactType.POOL, "shop/app"))

    assert (state.pooler.address, state.is_ongoing, state.refusal) == ("later", True, None)


def test_a_users_own_size_overrides_the_databases():
    row = {"database": "shop", "user": "app", "pool_mode": "transaction", "sv_active": "3"}
    database = {"database": "shop", "pool_size": "20"}

    pools = [_pool(row, database, user, {}, 3) for user in ({}, {"pool_size": ""}, {"pool_size": "        3"})]

    assert [(one.size, one.is_full, one.is_sized_by_user) for one in pools] == [(20, False, False)] * 2 + [
        (3, True, True)
    ]


@pytest.mark.parametrize(("busy_cores", "is_measured", "size"), [(0.1, True, 30), (2, False, 8)])
def test_a_pool_of_a_busy_server_whose_host_is_unseen_is_at_most_doubled(busy_cores, is_measured, size):
    pool = Pool("shop", "app", "shop", "transaction", 4, 30, 26, 1, 4, 4, is_sized_by_user=True)
    occupancy = mock.Mock(running=busy_cores, all_running=busy_cores)
    state = PoolState(pool.artifact, PoolerSample("db:6432"), pool, most_wanted=30, occupancy=occupancy)
    observations = mock.Mock(size=ServerSize(), description=mock.Mock(levels={}))

    sizing = sizing_of(state, observations)

    assert sizing.is_measured == is_measured
    assert f"raise pool_size of the user app from 4 to {size}," in sizing.fix.title


def test_max_db_connections_is_named_in_place_of_the_size(db, pgbouncer, diagnosed):
    pooler = pgbouncer(db, default_pool_size=20, max_db_connections=2)
    pooled_load(db, pooler, clients=14)
    wait_for_queue(pooler, 0.1)

    _, report = diagnosed(pooler)

    assert "raise max_db_connections from 2 to" in report and "raise pool_size" not in report


def test_an_idle_transaction_is_named_with_its_real_client_and_its_sql_frees_the_pool(db, pgbouncer, diagnosed):
    pooler = pgbouncer(db, default_pool_size=1)
    pid, address = pooled_session(db, pooler, "BEGIN")
    load = pooled_load(db, pooler, "SELECT 1", clients=2)
    wait_for_queue(pooler, 4)

    incident, report = diagnosed(pooler)

    assert named(incident) == [("pool_exhaustion", f"session:{pid}")]
    assert f"worker at {address} (pid {pid})" in incident.causes[0].summary
    assert "**Do not:** raise pool_size" in report and not load.latencies
    db.run(incident.causes[0].fix.statements[0], role="postgres")
    wait_for(lambda: load.latencies)


def test_one_slow_query_is_named_and_not_the_size(db, pgbouncer, diagnosed):
    pooler = pgbouncer(db, default_pool_size=2)
    pooled_load(db, pooler, "SELECT pg_sleep(3), 'secret'", clients=5)
    wait_for_queue(pooler, 1)

    incident, _ = diagnosed(pooler)

    (cause,) = incident.causes
    assert (cause.kind, cause.culprit.type) == ("pool_exhaustion", "query")
    assert "pg_sleep" in cause.summary and "secret" not in cause.summary


def test_the_pools_alert_joins_the_lock_queue_that_fills_it(db, pgbouncer, start_service):
    db.run("CREATE TABLE accounts (id int)")
    pooler = pgbouncer(db, default_pool_size=3)
    rules = QUICK["rules"] | {"PoolQueue": {"for": 3, "resolve_after": 1}}
    service = start_service(db, target={"pooler_dsn": pooler.dsn()}, **QUICK | {"rules": rules})
    pid, address = pooled_session(db, pooler, "BEGIN", "LOCK TABLE accounts", application="migrate")
    pooled_load(db, pooler, "SELECT * FROM accounts", clients=6)

    incident = service.wait_for(lambda one: one.causes and {"LockQueue", "PoolQueue"} <= {a.name for a in one.alerts})

    assert named(incident) == [("blocking_session", f"session:{pid}")]
    assert f"migrate at {address}" in incident.causes[0].summary
    assert incident.causes[0].owner.address.startswith(address)
    assert len(service.incidents()) == 1
    metrics = service.http("/metrics")[1]
    assert (
        f'pgmedic_pgbouncer_waiting{{database="{db.name}",pooler="{pooler.address}",target="prod",user="app"}} 4'
        in metrics
    )
    db.ask("SELECT pg_terminate_backend(%s)", pid)
    service.wait_for(lambda one: one.resolved_at)


def test_a_server_that_refuses_the_poolers_logins_is_quoted(own_cluster, new_database, pgbouncer, open_runtime):
    db = new_database(on=own_cluster())
    pooler = pgbouncer(db, default_pool_size=10)
    pooled_session(db, pooler)
    db.run("ALTER ROLE app PASSWORD 'rotated'", role="postgres")
    pooled_load(db, pooler, clients=1)
    wait_for(lambda: len(pooler.admin("SHOW CLIENTS")) > 2)
    pooled_load(db, pooler, clients=8)
    wait_for_queue(pooler, 0.2)

    incident = diagnose(open_runtime(db, target={"pooler_dsn": pooler.dsn()}), watch=2)

    cause = next(cause for cause in incident.causes if cause.kind == "pool_exhaustion")
    assert "only 1 of its 10" in cause.summary and "password authentication failed" in cause.summary


@pytest.mark.parametrize(("order", "undo"), [("PAUSE {}", "RESUME"), ("DISABLE {}", "ENABLE"), ("PAUSE", "PAUSE")])
def test_a_pool_that_was_stopped_by_hand(db, pgbouncer, diagnosed, order, undo):
    pooler = pgbouncer(db)
    load = pooled_load(db, pooler, clients=2)
    wait_for(lambda: len(load.latencies) > 4)
    pooler.admin(order.format(db.name))

    incident, _ = diagnosed(pooler)

    assert named(incident) == [("pool_exhaustion", f"pool:{db.name}/app")]
    assert undo in incident.causes[0].summary + incident.causes[0].fix.title


def test_a_calm_pool_answers_an_alert_about_waits(db, pgbouncer, diagnosed):
    pooler = pgbouncer(db)
    pooled_session(db, pooler)

    assert diagnosed(pooler, 0.3, "PgBouncerClientsWaiting")[0].status == "healthy"


def test_a_pooler_that_no_client_has_used_yet_is_no_blind_spot(db, pgbouncer, diagnosed):
    assert diagnosed(pgbouncer(db), 0.3)[0].status == "healthy"


def test_a_full_pool_is_not_healthy_though_its_clients_gave_up_unseen(db, pgbouncer, diagnosed):
    pooler = pgbouncer(db, default_pool_size=1)
    pooled_session(db, pooler, "BEGIN")

    incident, report = diagnosed(pooler, 0.3)

    assert incident.status == "unexplained" and f"Every connection of the pool {db.name}/app is taken" in report


def test_a_console_that_keeps_pgmedic_out_is_neither_down_nor_healthy(db, pgbouncer, diagnosed):
    pooler = pgbouncer(db)

    incident, report = diagnosed(pooler, 0.3, pooler_dsn=pooler.dsn(role="app"))

    assert (incident.status, incident.causes) == ("unexplained", [])
    assert "stats_users" in report and db.cluster.password not in report


def test_a_frozen_pooler_is_reported_and_not_the_server(db, pgbouncer, open_runtime):
    pooler = pgbouncer(db)
    runtime = open_runtime(db, target={"pooler_dsn": pooler.dsn()})
    runtime.handlers["prod"].watcher.collect()

    with frozen(psutil.Process(pooler.pid)):
        incident = diagnose(runtime, 0.1)

    assert named(incident) == [("pooler_down", f"pooler:{pooler.address}")]
    assert "PostgreSQL itself answers" in incident.causes[0].summary


def test_a_dead_pooler_on_pgmedics_own_way_is_not_taken_for_a_dead_server(db, pgbouncer, open_runtime):
    pooler = pgbouncer(db)
    runtime = open_runtime(db, target={"dsn": pooler.dsn(db.name), "pooler_dsn": pooler.dsn()})
    runtime.handlers["prod"].watcher.collect()
    pooler.stop()

    assert named(diagnose(runtime, 0.1)) == [("pooler_down", f"pooler:{pooler.address}")]


@pytest.mark.parametrize("has_console", [False, True])
def test_a_full_pool_on_pgmedics_own_way_is_not_taken_for_a_dead_server(
    db, pgbouncer, open_runtime, short_timeouts, has_console
):
    pooler = pgbouncer(db, default_pool_size=1, stats_users="pgmedic" if has_console else "nobody")
    runtime = open_runtime(db, target={"dsn": pooler.dsn(db.name), "pooler_dsn": [pooler.dsn()] * has_console})
    (watcher := runtime.handlers["prod"].watcher).collect()
    assert has_console != any("dsn goes through a pooler" in spot for spot in watcher.blind_spots())
    pooled_session(db, pooler, "BEGIN", role="pgmedic")

    incident = diagnose(runtime, 0.1)

    report = render_report(incident)
    assert named(incident) == [("pool_exhaustion", f"pool:{db.name}/pgmedic")]
    assert "point dsn at PostgreSQL's own port" in report and "PostgreSQL is down" not in report


def test_a_stopped_server_is_the_cause_and_its_pooler_is_still_read(own_cluster, new_database, pgbouncer, open_runtime):
    db = new_database(on=own_cluster())
    pooler = pgbouncer(db)
    runtime = open_runtime(db, target={"pooler_dsn": pooler.dsn()})
    load = pooled_load(db, pooler, clients=3)
    wait_for(lambda: load.latencies)
    runtime.handlers["prod"].watcher.collect()
    db.cluster.stop()

    incident = diagnose(runtime, 0.1)

    assert [kind for kind, _ in named(incident)] == ["server_down"]
    assert incident.description.levels[Metric.POOLER_DOWN] == 0
