"""An index is unused only on counters that have seen every server's queries for long enough."""

import signal
import time

import pytest

from daemon.replay.servers.cluster import Standby
from monitor.alerting.alerts import parse_body
from monitor.collectors.index_use import read_index_use
from monitor.signals import Metric
from tests.harness import act, alert_body, diagnose, named, wait_for

KEYS = ("a", "b", "c", "a, b", "b, c", "c, a", "a, c", "b, a")
INSERT = "INSERT INTO events SELECT random() * 1e6, random() * 1e6, random() * 1e6 FROM generate_series(1, 200)"
WEEK = 1.0


def indexed_table(db, keys=KEYS):
    db.run("CREATE TABLE events (a int, b int, c int)")
    for key in keys:
        db.run(f"CREATE INDEX ON events ({key})")


def diagnosed(db, runtime):
    load = db.load(INSERT, clients=1, pause=0.005)
    incident = diagnose(runtime, watch=1.5, alerts=parse_body(alert_body()))
    load.stop()
    return incident


def wasted_writes(runtime):
    states = runtime.handlers["prod"].watcher.states.values()
    return max(one.value for state in states for one in state.readings if one.metric is Metric.UNUSED_INDEX_WRITES)


def test_no_index_is_unused_just_after_a_reset(db, open_runtime):
    indexed_table(db)
    db.ask("SELECT pg_stat_reset()")
    runtime = open_runtime(db)

    incident = diagnosed(db, runtime)

    assert "redundant_indexes" not in dict(named(incident))
    assert "DROP INDEX" not in incident.model_dump_json()
    assert wasted_writes(runtime) == 0
    assert "the scan counters were reset only" in " ".join(incident.blind_spots)


def test_exact_duplicates_need_no_counters_and_the_oldest_stays(db, open_runtime):
    indexed_table(db, ["a", "a, b", "a DESC", *["(a + b)"] * 7])
    db.ask("SELECT pg_stat_reset()")
    runtime = open_runtime(db)

    incident = diagnosed(db, runtime)

    assert named(incident) == [("redundant_indexes", "table:public.events")]
    assert wasted_writes(runtime) > 0
    for drop in incident.causes[0].fix.statements:
        db.run(drop)
    kept = sorted(definition.split()[2] for definition in db.indexes())
    assert kept == ["events_a_b_idx", "events_a_idx", "events_a_idx1", "events_expr_idx"]


@pytest.fixture
def short_week(monkeypatch):
    monkeypatch.setattr("monitor.collectors.index_use.UNUSED_AFTER_SECONDS", WEEK)


def watched_for_a_week(runtime):
    runtime.handlers["prod"].watcher.collect()
    recorded_at = time.time()
    wait_for(lambda: time.time() > recorded_at + WEEK)


def unused(db, runtime):
    (watcher,) = (handler.watcher for handler in runtime.handlers.values())
    watcher.collect()
    with watcher.target.server.read() as reader:
        use = read_index_use(reader, watcher.target, db.name)
    names = "SELECT count(*) FROM pg_index WHERE indexrelid = ANY (%s::oid[]) AND indrelid = 'events'::regclass"
    return db.ask(names, list(use.long_unscanned)), use.doubt


def test_old_counters_show_unused_indexes_and_a_reset_stops_the_drop(db, open_runtime, short_week, monkeypatch):
    indexed_table(db)
    runtime = open_runtime(db)
    watched_for_a_week(runtime)
    db.run("CREATE INDEX brand_new ON events (c, b)")

    incident = diagnosed(db, runtime)

    assert named(incident) == [("redundant_indexes", "table:public.events")]
    drops = incident.causes[0].fix.statements
    assert (len(drops), "brand_new" in " ".join(drops)) == (len(KEYS), False)
    db.ask("SELECT pg_stat_reset_single_table_counters('events_a_idx'::regclass)")
    monkeypatch.setattr("monitor.collectors.index_use.UNUSED_AFTER_SECONDS", 60)
    fix = act(runtime, "approve", incident).causes[0].fix
    assert (fix.outcome, "counters were reset" in fix.result, len(db.indexes())) == ("refused", True, len(KEYS) + 1)


@pytest.mark.slow
def test_a_crash_makes_the_counters_new(own_cluster, new_database, open_runtime, monkeypatch):
    db = new_database(on=own_cluster())
    indexed_table(db)
    runtime = open_runtime(db)
    watched_for_a_week(runtime)
    recorded_by = time.time() - WEEK

    db.cluster.stop(signal.SIGQUIT)
    db.cluster.start()

    monkeypatch.setattr("monitor.collectors.index_use.UNUSED_AFTER_SECONDS", time.time() - recorded_by)
    count, doubt = unused(db, runtime)
    assert (count, " only " in doubt) == (0, True)


@pytest.mark.slow
def test_counters_miss_a_standby_and_a_promotion(own_cluster, new_database, stack, open_runtime, monkeypatch):
    db = new_database(on=own_cluster())
    indexed_table(db)
    runtime = open_runtime(db)
    monkeypatch.setattr("monitor.collectors.index_use.UNUSED_AFTER_SECONDS", 0)
    assert unused(db, runtime)[0] == len(KEYS)

    standby = stack.enter_context(Standby(db.cluster, {}))
    wait_for(lambda: db.ask("SELECT count(*) FROM pg_stat_replication WHERE replay_lsn IS NOT NULL"))
    assert unused(db, runtime) == (0, "a standby may scan them, and counts its own scans")
    copy = open_runtime(db, targets=[{"name": "copy", "dsn": standby.dsn(db.name, "pgmedic")}])
    assert unused(db, copy)[1].startswith("this is a standby")

    with standby.connect() as connection:
        connection.execute("SELECT pg_promote()")
    monkeypatch.setattr("monitor.collectors.index_use.UNUSED_AFTER_SECONDS", 60)
    assert unused(db, copy)[1].startswith("this server became the primary only")
    assert unused(db, runtime)[1].startswith("a standby may scan them")
