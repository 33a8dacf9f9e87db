"""A reading that could not be taken is absent and a blind spot. It is never 0, and never an outage."""

import pytest

from monitor.exporter import WatcherMetrics
from monitor.signals import Metric
from tests.harness import server_log, wait_for


def read_twice(watcher):
    """The metrics of the second read, since a rate needs two."""
    watcher.collect()
    watcher.collect()
    return {one.metric: one.value for state in watcher.states.values() for one in state.readings}


def exported(watcher):
    return {family.name: family.samples[0].value for family in WatcherMetrics([watcher]).collect() if family.samples}


@pytest.fixture
def watcher_of(open_runtime):
    return lambda db, **target: open_runtime(db, target=target).handlers["prod"].watcher


@pytest.mark.parametrize(
    ("closed", "absent", "present"),
    [
        ("FUNCTION pg_current_wal_lsn()", {Metric.WAL_BYTES, Metric.JUST_PROMOTED}, Metric.CONNECTIONS),
        ("FUNCTION pg_control_system(), pg_postmaster_start_time(), pg_is_in_recovery()", set(), Metric.WAL_BYTES),
        ("pg_stat_replication", {Metric.REPLICATION_DELAY}, Metric.SLOT_RETAINED),
        ("pg_stat_activity", {Metric.CONNECTIONS, Metric.LOCK_QUEUE, Metric.ROW_WAITERS}, Metric.COMMITS),
        ("pg_settings", {Metric.ARCHIVE_STUCK, Metric.SLOT_OVER_BUDGET}, Metric.ACTIVE_SESSIONS),
    ],
)
def test_a_function_or_view_that_fails_costs_its_own_readings(db, watcher_of, closed, absent, present):
    is_function = closed.startswith("FUNCTION")
    db.run(
        f"REVOKE ALL ON {closed} FROM PUBLIC" if is_function else f"ALTER VIEW {closed} RENAME TO x", role="postgres"
    )
    watcher = watcher_of(db)

    metrics = read_twice(watcher)

    assert watcher.outage is None
    assert exported(watcher)["pgmedic_server_up"] == 1
    assert present in metrics
    assert absent.isdisjoint(metrics)
    assert ("permission denied" if is_function else closed) in " ".join(watcher.blind_spots())


def test_a_rejected_query_is_not_sent_again_at_each_read(db, watcher_of):
    db.run("REVOKE ALL ON FUNCTION pg_current_wal_lsn() FROM PUBLIC", role="postgres")
    watcher = watcher_of(db)

    def denials(mark):
        assert Metric.COMMITS in read_twice(watcher)
        db.run(f"DO $$ BEGIN RAISE WARNING '{mark}'; END $$")
        wait_for(lambda: mark in server_log(db.cluster))
        return server_log(db.cluster).count("permission denied")

    assert 0 < denials("first mark") == denials("second mark")


def test_without_pg_monitor_what_is_hidden_is_not_zero(db, watcher_of):
    db.cluster.add_role("plain")
    db.callback(db.run, "DROP ROLE plain", role="postgres")
    db.run(f"ALTER DATABASE {db.name} CONNECTION LIMIT 10")
    for _ in range(3):
        db.session("BEGIN")

    metrics = read_twice(watcher_of(db, dsn=db.cluster.dsn(db.name, "plain")))

    hidden = {Metric.IDLE_TRANSACTIONS, Metric.LOCK_QUEUE, Metric.REPLICATION_DELAY, Metric.SLOW_STATEMENT_LOAD}
    assert hidden.isdisjoint(metrics)
    assert metrics[Metric.QUOTA_USED] >= 0.5


def test_a_database_that_was_not_read_leaves_no_zero_for_the_server(db, new_database, watcher_of):
    other = new_database()
    other.run(f"ALTER DATABASE {other.name} CONNECTION LIMIT 0")

    assert {Metric.STUCK_DEAD_ROWS, Metric.INVALID_INDEXES}.isdisjoint(read_twice(watcher_of(db)))


def test_counters_that_are_switched_off_are_absent(own_cluster, new_database, watcher_of):
    switches = {"track_counts": "off", "track_activities": "off", "pg_stat_statements.track": "none"}
    db = new_database(on=own_cluster(**switches, log_min_messages="fatal"))
    db.session("BEGIN")
    watcher = watcher_of(db)

    metrics = read_twice(watcher)

    assert Metric.CONNECTIONS in metrics
    uncounted = {Metric.DEADLOCKS, Metric.STUCK_DEAD_ROWS, Metric.OLDEST_TRANSACTION, Metric.STATEMENTS}
    assert {*uncounted, Metric.SLOW_STATEMENT_LOAD, Metric.LOG_ERRORS}.isdisjoint(metrics)
    assert [name for name in (*switches, "log_min_messages") if name not in " ".join(watcher.blind_spots())] == []


def test_sessions_are_seen_with_a_query_size_in_bytes(own_cluster, new_database, watcher_of):
    db = new_database(on=own_cluster(track_activity_query_size="10000"))
    short, long = (db.session("BEGIN", f"SELECT '{'x' * size}'").info.backend_pid for size in (9000, 11_000))
    watcher = watcher_of(db)
    watcher.collect()

    sessions = watcher.sessions_now().by_pid

    assert (sessions[short].is_query_cut, sessions[long].is_query_cut) == (False, True)
