"""What other monitors have done to the servers that they watched, or have misread there."""

import struct
import time

import psutil
import pytest

from monitor import watcher as watching
from monitor.collectors import statements
from monitor.collectors.definitions import DefinitionCollector, definition_changes
from monitor.collectors.functions import FunctionCollector
from monitor.collectors.horizon import HORIZON
from monitor.collectors.host import HostCollector
from monitor.collectors.quotas import QuotaCollector
from monitor.collectors.relations import RelationCollector
from monitor.collectors.statement_counters import StatementDeltas
from monitor.collectors.statements import StatementCollector
from monitor.db.reader import Query
from monitor.db.transactions import OWN_MARK
from monitor.host.samples import HOST
from monitor.workload.statements import STATEMENTS, StatementLoad
from profiler.plans.explain import explain, plan_statement
from profiler.statements.reading_form import NotPlannable, reading_form
from tests import faults
from tests.harness import failures, server_log, wait_for


@pytest.fixture
def watcher(db, watch):
    return watch(db)


def test_one_queryid_of_two_roles_and_two_databases_is_kept_apart(db, new_database, watcher):
    other = new_database()
    for on, role, calls in ((db, "app", 2), (db, "fixer", 3), (other, "app", 5)):
        on.session(*["SELECT 1, 2, 3 AS shared"] * calls, role=role)

    watcher.collect(StatementCollector)

    history = watcher.target.history
    deltas = history.latest(STATEMENTS)[1].deltas
    texts = history.texts(delta.key for delta in deltas)
    shared = {(one.database, one.role): one.calls for one in deltas if "shared" in texts.get(one.key, "")}
    assert shared == {(db.name, "app"): 2, (db.name, "fixer"): 3, (other.name, "app"): 5}
    assert not [text for text in texts.values() if OWN_MARK in text]


def test_text_is_fetched_seldom_and_nothing_is_reset(db, watcher, monkeypatch):
    monkeypatch.setattr(statements, "URGENT_TEXT_LOAD", 10)
    fetches = "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query ~ '^SELECT .{13} DISTINCT ON'"
    resets = """SELECT concat(stats_reset, pg_stat_get_db_stat_reset_time(oid))
                FROM pg_stat_statements_info, pg_database WHERE datname = %s"""
    before, reset_at = db.ask(fetches), db.ask(resets, db.name)

    for columns in range(1, 8):
        db.run(f"SELECT {', '.join('1' * columns)}")
        watcher.collect(StatementCollector)

    assert db.ask(fetches) - before == 1
    assert db.ask(resets, db.name) == reset_at


def test_a_rejected_query_is_sent_once_and_stops_no_other_collector(db, watcher, monkeypatch):
    monkeypatch.setattr("monitor.collectors.quotas._QUERY", broken := Query("connection_quotas", dict))
    vars(broken)["text"] = "SELECT /* pgmedic */ moved_in_a_later_version"

    for _ in range(3):
        watcher.collect_due("counters")

    assert list(failures(watcher)) == [QuotaCollector.name]
    assert server_log(db.cluster).count('column "moved_in_a_later_version"') == 1
    assert not [
        one for state in watcher.states.values() for one in state.readings if "error" in one.metric and one.value
    ]


def test_a_costly_collector_rests_in_proportion(watcher, monkeypatch):
    monkeypatch.setattr(RelationCollector, "core_share", 1e-9)
    monkeypatch.setattr(FunctionCollector, "core_share", float("inf"))
    monkeypatch.setattr(watching, "LONGEST_PAUSE_SECONDS", 1e9)
    watcher.collect()
    read_at = {kind: state.succeeded_at for kind, state in watcher.states.items() if kind.cadence == "counters"}

    watcher.collect_due("counters")

    assert [kind for kind, at in read_at.items() if watcher.states[kind].succeeded_at == at] == [RelationCollector]


def test_statements_that_came_went_or_began_again_are_told_from_those_that_moved():
    def packed(*rows):
        return b"".join(struct.pack(">qqdqqqqdqddd", key, calls, seconds, *[0] * 9) for key, calls, seconds in rows)

    deltas, odd = StatementDeltas(lambda database: database == "a", kept=2), -(2**62) - 1
    deltas.advance(0, {("a", "r"): packed((1, 5, 1), (odd, 20, 4), (3, 9, 9), (4, 1, 1))}, None)
    later = packed((5, 2, 0.5), (odd, 23, 7), (3, 1, 1), (1, 5, 1), (6, 1, 0.1))

    seconds, calls, heaviest, light = deltas.advance(10, {("a", "r"): later, ("b", "r"): later}, None)

    assert (seconds, calls, light["r"].ids, light["r"].total()[:2]) == (10, 3 + 2 + 1, [6], (1, 0.1))
    assert [(one.key, one.calls, one.seconds, one.past and one.past.seconds) for one in heaviest] == [
        (str(odd), 3, 3, 0.2),
        ("5", 2, 0.5, None),
    ]


def test_counters_that_are_read_only_where_touched_agree_with_the_servers_view(db, watcher):
    db.run("CREATE TABLE busy (id int PRIMARY KEY, n int); CREATE TABLE calm (id int); CREATE TABLE gone (id int)")
    steps = [
        "INSERT INTO busy SELECT generate_series(1, 30000); INSERT INTO calm VALUES (1)",
        "VACUUM busy",
        "SELECT id FROM busy WHERE id = 5",
        "DELETE FROM busy; DROP TABLE gone",
        "TRUNCATE busy",
    ]
    view = """SELECT relid::bigint, seq_scan, coalesce(idx_scan, 0), n_tup_ins, n_tup_del, n_dead_tup
              FROM pg_stat_user_tables"""
    for step in steps:
        db.run(step)
        wait_for(
            lambda: not db.ask("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND datname = %s", db.name)
        )

        def agrees():
            watcher.collect(RelationCollector)
            known = watcher.collector(RelationCollector)._deltas[db.name].tables
            fields = ("oid", "sequential_scans", "index_scans", "inserted", "deleted", "dead_rows")
            return set(zip(*(known[field].tolist() for field in fields), strict=True)) == set(
                db.run(view, role="postgres")
            )

        wait_for(agrees, 10)


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ("ALTER TABLE t RENAME a TO b", "table:public.t"),
        ("ALTER TABLE t SET (fillfactor = 50)", "table:public.t"),
        ("DROP INDEX t_a_idx", "index:public.t_a_idx"),
        ("CREATE OR REPLACE VIEW v AS SELECT 2 AS n", "view:public.v"),
        ("ALTER FUNCTION f STABLE", "function:public.f"),
        ("ALTER SCHEMA public RENAME TO open", "table:open.t"),
    ],
)
def test_no_change_of_a_definition_is_missed_for_reading_them_seldom(db, watcher, change, changed):
    db.run("CREATE TABLE t (a int); CREATE INDEX ON t (a); CREATE VIEW v AS SELECT 1 AS n")
    db.run("CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'")
    watcher.collect(DefinitionCollector)
    since = time.time()

    db.run(change, role="postgres")
    watcher.collect(DefinitionCollector)

    assert changed in [
        one.artifact.id for one in definition_changes(watcher.target.history, db.name, since, time.time())
    ]


@pytest.mark.slow
def test_neither_an_idle_reader_nor_a_logical_slot_holds_rows_back(own_cluster, new_database, open_runtime):
    db = new_database(on=own_cluster(wal_level="logical"))
    db.session("BEGIN", "SELECT 1")
    snapshot = db.session("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1").info.backend_pid
    db.ask("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
    db.session(*["SELECT pg_current_xact_id()"] * 20)
    watcher = open_runtime(db).handlers["prod"].watcher

    def holders_with_a_session():
        watcher.collect()
        found = watcher.target.history.latest(HORIZON)[1]
        return {"session", "slot"} <= {one.type for one in found} and found

    holders = wait_for(holders_with_a_session)
    assert [one.artifact.id for one in holders if one.holds_rows_of(db.name)] == [f"session:{snapshot}"]
    db.ask("SELECT pg_drop_replication_slot('feed')")


def test_io_that_the_system_hides_is_unknown_and_not_zero(watcher, monkeypatch):
    def deny(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "io_counters", deny)
    collector = HostCollector(watcher.target)
    for _ in range(2):
        collector.collect(time.time())

    assert {process.io_bytes_per_second for process in watcher.target.history.latest(HOST)[1].processes} == {None}


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE orders SET note = 'x' WHERE id < 5000",
        "DELETE FROM orders WHERE id < 5000",
        "SELECT note FROM orders WHERE id < 5000 FOR UPDATE",
    ],
)
def test_a_write_is_planned_with_the_scan_that_it_really_uses(db, watcher, statement):
    db.run(faults.ORDERS)
    db.run("VACUUM orders")
    (real,) = db.run(f"EXPLAIN (FORMAT JSON) {statement}")[0][0][0]["Plan"]["Plans"]

    with watcher.target.server.read() as reader:
        ours = explain(reader, reading_form(statement).sql, {"search_path": "public"})

    assert (ours.type, ours.cost) == (real["Node Type"], real["Total Cost"])


def test_normalised_text_gets_a_generic_plan_and_leaves_nothing_prepared(db, watcher):
    db.run(faults.ORDERS)
    text = "SELECT * FROM orders WHERE id = $1 AND now() > timestamptz $2 - interval $3"

    with watcher.target.server.read() as reader:
        assert (
            explain(reader, reading_form(text).sql, {"search_path": "public"})
            .shape()[-1]
            .strip()
            .startswith("Index Scan")
        )
    with watcher.target.server.read() as reader:
        assert reader.run("SELECT name FROM pg_prepared_statements") == []


def test_text_that_was_cut_is_never_planned(db, watcher):
    db.run(faults.ORDERS)
    pid = db.session("BEGIN", f"SELECT * FROM orders WHERE id > 0{' ' * 1100}AND id < 5").info.backend_pid
    (session,) = (one for one in watcher.sessions_now().sessions if one.pid == pid)

    with watcher.target.server.read() as reader, pytest.raises(NotPlannable, match="cut-off"):
        plan_statement(reader, StatementLoad(session.statement, session.query, example=session))
