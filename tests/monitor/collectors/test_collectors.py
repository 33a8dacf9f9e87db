import threading
import time

import pytest

from monitor.collectors.relations import RELATIONS
from monitor.collectors.settings import TUNED_SETTINGS
from monitor.collectors.statements import StatementCollector
from monitor.errors import QueryFailed
from monitor.host.samples import HOST
from monitor.signals import Metric
from monitor.workload.statements import read_workload
from tests.harness import wait_for


def readings(watcher, metric):
    return [reading for state in watcher.states.values() for reading in state.readings if reading.metric == metric]


def workload(watcher):
    return read_workload(watcher.target.history, 0, time.time())


def test_an_unprivileged_role_runs_every_collector(db, watch):
    watcher = watch(db)

    watcher.collect(*watcher.states)

    assert [state.collector.name for state in watcher.states.values() if not state.succeeded_at] == []
    assert watcher.blind_spots() == []


def test_statements_are_counted_by_delta_and_never_across_a_reset(db, watch):
    session = db.session(*["SELECT 1 AS before_watching"] * 3, *["SELECT 1, 2 AS counted"] * 9)
    watcher = watch(db)
    for _ in range(4):
        session.execute("SELECT 1, 2 AS counted")
    watcher.collect(StatementCollector)
    db.ask("SELECT pg_stat_statements_reset()")
    for _ in range(20):
        session.execute("SELECT 1, 2 AS counted")
    watcher.collect(StatementCollector)

    assert {s.text: s.calls for s in workload(watcher) if s.calls} == {"SELECT $1, $2 AS counted": 4}


def test_databases_are_discovered_and_can_be_left_out(db, new_database, watch):
    watcher = watch(db, exclude_databases=["scratch_*"])
    for other in (new_database("scratch_1"), new_database("Late Comer")):
        other.run("CREATE TABLE t (a int)")
        other.load("INSERT INTO t VALUES (1)")

    def databases_with_writes():
        watcher.collect()
        return {piece.database for _, piece in watcher.target.history.read(RELATIONS, 0, time.time()) if piece.tables}

    assert wait_for(databases_with_writes) == {"Late Comer"}
    assert {s.artifact.database for s in workload(watcher)} & {"Late Comer", "scratch_1"} == {"Late Comer"}


def test_a_busy_backend_is_matched_to_its_process(db, watch):
    watcher = watch(db)
    db.load("SELECT count(*) FROM generate_series(1, 300000)", clients=1, pause=0)
    pid = db.ask("SELECT pid FROM pg_stat_activity WHERE usename = 'app' AND datname = current_database()")

    watcher.watch(0.5, threading.Event())

    process = next(process for process in watcher.target.history.latest(HOST)[1].processes if process.pid == pid)
    assert process.is_backend
    assert 0 < process.cpu_cores <= readings(watcher, Metric.POSTGRES_CPU)[0].value


def test_a_slot_shows_the_wal_that_it_keeps(db, watch):
    db.ask("SELECT pg_create_physical_replication_slot('forgotten', true)")
    db.callback(db.ask, "SELECT pg_drop_replication_slot('forgotten')")
    db.run("CREATE TABLE t AS SELECT generate_series(1, 50000)")

    (reading,) = readings(watch(db), Metric.SLOT_RETAINED)

    assert reading.subject.id == "slot:forgotten"
    assert reading.value > 2**20


def test_settings_are_seen_at_every_scope_and_secrets_are_not(db, watch):
    db.run(f"ALTER ROLE app IN DATABASE {db.name} SET work_mem = '64kB'")
    db.run(f"ALTER DATABASE {db.name} SET shop.api_key = 'hunter2'", role="postgres")

    tuned = watch(db).target.history.versions(TUNED_SETTINGS, time.time())

    assert tuned[f"work_mem (role app, database {db.name})"] == "64kB"
    assert tuned["autovacuum"] == "off"
    assert "hunter2" not in str(tuned)
    assert "statement_timeout" not in tuned


def test_the_watching_connection_neither_writes_nor_waits(db, watch):
    db.run("CREATE TABLE t (a int)")
    db.session("BEGIN", "LOCK t")
    server = watch(db, dsn=db.cluster.dsn(db.name)).target.server

    for statement, sqlstate in {
        "CREATE TABLE public.u ()": "25006",
        "SELECT 1; COMMIT; CREATE TABLE public.u ()": "42601",
        "SELECT * FROM public.t": "55P03",
    }.items():
        with pytest.raises(QueryFailed) as raised, server.read() as reader:
            reader.run(statement)
        assert raised.value.sqlstate == sqlstate


def test_a_statement_that_waits_to_be_parsed_is_still_the_same_statement(db, watch):
    db.run("CREATE TABLE t (a int)")
    watcher = watch(db)
    db.run("SELECT * FROM t WHERE a = 1")
    db.session("BEGIN", "LOCK t")
    db.running("SELECT * FROM t WHERE a = 2")

    watcher.collect()

    (statement,) = [statement for statement in workload(watcher) if "FROM t WHERE" in statement.text]
    assert (statement.calls, list(statement.waits)) == (1, ["Lock:relation"])
