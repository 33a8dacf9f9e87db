"""Errors that only a real PgBouncer's log shows, and those that come from sharing its sessions."""

import time
from contextlib import suppress

import psycopg
import pytest

from daemon.replay.servers.load import Load
from monitor.alerting.alerts import parse_body
from monitor.collectors.pooler import PoolerCollector
from monitor.collectors.pooler.log import PoolerLogCollector
from monitor.pooler.log import POOLER_ERRORS, Reason, count_errors
from reports.markdown import render_report
from tests.harness import alert_body, diagnose, named, wait_for
from tests.pools import pooled_load, pooled_session

pytestmark = pytest.mark.slow


def counted(watcher):
    watcher.collect(PoolerCollector, PoolerLogCollector)
    reads = watcher.target.history.read(POOLER_ERRORS, 0, time.time())
    return {(one.reason, one.host, one.count) for _, own in reads for one in own}


def refused(pooler, database, **options):
    with pytest.raises(psycopg.OperationalError):
        pooler.connect(database, **options).execute("SELECT pg_sleep(5)")


def test_each_new_error_of_the_targets_pools_is_counted_by_its_reason(db, pgbouncer, watch):
    pooler = pgbouncer(db, {"other": "host=127.0.0.1 port=1"}, max_client_conn=5, query_timeout=0.2)
    pooled_session(db, pooler)
    refused(pooler, db.name, password="old")
    watcher = watch(db, pooler_dsn=pooler.dsn())
    assert counted(watcher) == set()

    refused(pooler, db.name, password="wrong")
    refused(pooler, "other", password="wrong")
    refused(pooler, db.name)
    burst = []
    with pytest.raises(psycopg.OperationalError, match="max_client_conn"):
        burst.extend(pooler.connect(db.name) for _ in range(9))
    for connection in burst:
        connection.close()

    reasons = (Reason.LOGIN_FAILED, Reason.QUERY_TIMEOUT, Reason.TOO_MANY_CLIENTS)
    assert counted(watcher) == {(reason, "127.0.0.1", 1) for reason in reasons}


def test_a_clients_text_forges_no_error_and_the_servers_refusal_is_not_the_poolers(db, pgbouncer):
    pooler = pgbouncer(db, {"stale": f"host=127.0.0.1 port={db.cluster.port} dbname={db.name} user=app password=old"})
    refused(pooler, db.name, dbname="\n1 1 1 [1] ERROR accept() failed: Too many open files")
    refused(pooler, "stale")

    assert {reason for reason, *_ in count_errors(pooler.log.read_text())} <= {
        Reason.NO_SUCH_DATABASE,
        Reason.NO_SERVER,
    }
    assert "Too many open files" in pooler.log.read_text() and "failed for user" in pooler.log.read_text()


def test_a_log_that_cannot_be_read_is_a_blind_spot_and_rules_nothing_out(db, pgbouncer, open_runtime):
    pooler = pgbouncer(db, logfile="")
    pooled_session(db, pooler)

    incident = diagnose(open_runtime(db, target={"pooler_dsn": pooler.dsn()}), 1)

    assert incident.status == "healthy"
    assert any("gives its clients are not counted" in spot for spot in incident.blind_spots)
    assert "PoolQueue" in incident.description.ruled_out and "PoolerErrors" not in incident.description.ruled_out


def test_rejected_logins_are_a_cause_and_what_the_client_sent_is_not_shown(db, pgbouncer, open_runtime):
    pooler = pgbouncer(db)

    def log_in(connection, chance):
        with suppress(psycopg.OperationalError):
            pooler.connect(db.name, "hunter2")

    db.enter_context(Load(db.cluster.dsn(db.name, "app"), log_in, clients=1, pause=0.05))

    incident = diagnose(open_runtime(db, target={"pooler_dsn": pooler.dsn()}), 2)

    assert named(incident) == [("pooler_errors", f"pooler:{pooler.address}")]
    assert (incident.causes[0].headline, incident.causes[0].certainty) == (
        "PgBouncer rejects clients' logins",
        "confirmed",
    )
    assert "hunter2" not in render_report(incident)


@pytest.mark.parametrize("alert", [None, "HighErrorRate"])
def test_closing_idle_clients_is_suspected_only_if_somebody_complains(db, pgbouncer, open_runtime, alert):
    pooler = pgbouncer(db, client_idle_timeout=0.5)

    def connect_and_leave(connection, chance):
        db.callback(pooler.connect(db.name).close)

    db.enter_context(Load(db.cluster.dsn(db.name, "app"), connect_and_leave, clients=1, pause=0.2))
    runtime = open_runtime(db, target={"pooler_dsn": pooler.dsn()})

    incident = diagnose(runtime, 2, alerts=parse_body(alert_body(alert)) if alert else [])

    assert [(one.kind, one.certainty) for one in incident.causes] == [("pooler_errors", "suspected")] * bool(alert)
    assert incident.status == ("diagnosed" if alert else "healthy")


@pytest.mark.parametrize("is_leaked", [True, False])
def test_a_search_path_is_blamed_only_if_it_lacks_the_tables_schema(db, pgbouncer, open_runtime, is_leaked):
    db.run("CREATE TABLE orders (id int)")
    path = "shop, public" if is_leaked else "shop"
    db.run(f"ALTER DATABASE {db.name} SET search_path = {path}", role="postgres")
    pooler = pgbouncer(db, default_pool_size=1)
    pooled_session(db, pooler, *["SET search_path = ''"] * is_leaked)
    load = pooled_load(db, pooler, "SELECT * FROM orders", clients=1, pause=0.05)
    wait_for(lambda: load.errors)

    (cause,) = diagnose(open_runtime(db, target={"pooler_dsn": pooler.dsn()}), 2).causes

    if is_leaked:
        assert (cause.object, cause.certainty) == (f"pool:{db.name}/app", "suspected")
        assert cause.fix.title.startswith("run RECONNECT")
    else:
        assert (cause.object, cause.certainty) == ("setting:search_path", "confirmed")


@pytest.mark.parametrize("has_direct_client", [True, False])
def test_a_pool_is_confirmed_for_lost_statements_only_if_no_client_goes_around_it(
    db, pgbouncer, open_runtime, has_direct_client
):
    pooler = pgbouncer(db, default_pool_size=1)
    if has_direct_client:
        db.session()
    load = pooled_load(db, pooler, "EXECUTE lookup", clients=1, pause=0.05)
    wait_for(lambda: load.errors)

    (cause,) = diagnose(open_runtime(db, target={"pooler_dsn": pooler.dsn()}), 2).causes

    assert (cause.object, cause.certainty) == (f"pool:{db.name}/app", "suspected" if has_direct_client else "confirmed")
