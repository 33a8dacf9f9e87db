"""One statement has one id on a real server, whether it was sampled, logged or counted."""

import time
from contextlib import suppress

import psycopg
import pytest

from monitor.collectors.log import LogCollector
from monitor.collectors.sessions import SessionCollector
from monitor.collectors.statements import StatementCollector
from monitor.sql.identity import fingerprint
from profiler.review import review_window
from profiler.window import Window
from tests.harness import wait_for

TABLE = "CREATE TABLE t (id int PRIMARY KEY, at date, note text); INSERT INTO t SELECT generate_series(1, 2)"
WIDE = ", ".join(f"id AS column_{number}" for number in range(80))
# A text that waits for a lock, and so has no query id, and the text under which it was counted.
PAIRS = {
    "select * from T where ID in (7,8,9,10)": "SELECT * FROM t WHERE id IN (1, 2)",
    "/* job */ SELECT note\n  FROM t WHERE id = -5 -- why": "SELECT note FROM t WHERE id = 1",
    "SELECT id FROM t WHERE at > date '1999-01-01' - interval '2 h' AND true": (
        "SELECT id FROM t WHERE at > date '2020-01-01' - interval '1 day' AND false"
    ),
    "BEGIN; UPDATE t SET note = 'é' WHERE id = 2; COMMIT": "UPDATE t SET note = NULL WHERE id = 1",
    "INSERT INTO t VALUES (5), (6), (7)": "INSERT INTO t VALUES (3), (4)",
    f"SELECT {WIDE} FROM t WHERE id = 2": f"SELECT {WIDE} FROM t WHERE id = 1",
    f"DELETE FROM t WHERE note = '{'x' * 2000}'": "DELETE FROM t WHERE note = 'y'",
}


class Recording:
    def __init__(self, db, watcher):
        self.db, self.watcher = db, watcher
        db.run(TABLE)
        watcher.collect()
        self.since = time.time()

    def window(self):
        self.watcher.collect(SessionCollector, StatementCollector, LogCollector)
        return Window(self.watcher.target.history, self.since, time.time())

    def count(self, *statements):
        """Runs them, and returns the query id of the last."""
        known = "SELECT queryid::text FROM pg_stat_statements JOIN pg_database ON oid = dbid WHERE datname = %s"
        known += " AND userid = 'app'::regrole AND query !~ '^(BEGIN|COMMIT)'"
        before = set(self.db.run(known, (self.db.name,), "postgres"))
        self.db.session(*statements)
        ((query_id,),) = set(self.db.run(known, (self.db.name,), "postgres")) - before
        return query_id

    def blocked(self, statements):
        self.db.session("BEGIN", "LOCK t")
        return [self.db.running(statement) for statement in statements]


@pytest.fixture
def record(open_runtime):
    return lambda db: Recording(db, open_runtime(db).handlers["prod"].watcher)


def ids_of(window, pids):
    sessions = window.samples[-1][1].by_pid
    return [window.statement(sessions[pid].statement).artifact.name for pid in pids]


def test_a_session_without_a_query_id_gets_that_of_the_counted_statement(db, record):
    recording = record(db)
    query_ids = [recording.count(counted) for counted in PAIRS.values()]
    pids = recording.blocked(PAIRS)

    window = recording.window()
    review = review_window(recording.watcher.target, window.since, window.until)

    assert db.ask("SELECT count(query_id) FROM pg_stat_activity WHERE pid = ANY (%s)", pids) == 0
    assert ids_of(window, pids) == query_ids
    assert {load.name: load.sessions for load in review.by_query if load.sessions} == {
        f"query:{query_id}": 1 for query_id in query_ids
    }
    assert review.total.sessions == len(PAIRS)
    assert "SELECT note FROM t WHERE id = ?" in [load.text for load in review.by_query]


def test_each_length_of_a_list_keeps_the_query_id_that_the_server_gave_it(db, record):
    recording = record(db)
    query_ids = [recording.count(f"SELECT 1 FROM t WHERE id IN ({values})") for values in ("1, 2", "1, 2, 3")]
    recording.blocked(f"SELECT 1 FROM t WHERE id IN ({values})" for values in ("4, 5", "4, 5, 6", "7, 8, 9"))

    sampled = {one.artifact.name: one.sessions for one in recording.window().workload if one.sessions}

    assert sampled == dict(zip(query_ids, (1, 2), strict=True))


def test_an_execute_is_the_statement_that_was_prepared(db, record):
    recording, prepare = record(db), "PREPARE find (int) AS SELECT * FROM t WHERE id = $1 FOR UPDATE"
    query_id = recording.count(prepare, "EXECUTE find(1)")
    db.session("BEGIN", "SELECT FROM t FOR UPDATE")
    pids = [db.running(f"EXECUTE find({id})", after=[prepare]) for id in (1, 2)]

    assert ids_of(recording.window(), pids) == [query_id] * 2


def test_a_statement_that_has_stalled_keeps_the_query_id_that_it_had_before(db, record):
    recording = record(db)
    query_id = recording.count("SELECT at FROM t WHERE id = 1")
    pids = recording.blocked(["SELECT at FROM t WHERE id = 2"])
    recording.since = recording.window().until

    assert ids_of(recording.window(), pids) == [query_id]


def test_a_cut_text_that_fits_two_statements_is_given_to_neither(db, record):
    recording = record(db)
    query_ids = [recording.count(f"SELECT {WIDE} FROM t WHERE {column} IS NULL") for column in ("at", "note")]
    pids = recording.blocked([f"SELECT {WIDE} FROM t WHERE at IS NULL"])

    assert ids_of(recording.window(), pids)[0] not in query_ids


def test_logged_statements_get_the_query_id_too(db, record):
    recording = record(db)
    division, update = map(recording.count, ["SELECT id / 2 FROM t", "UPDATE t SET note = 'a' WHERE id = 1"])
    with suppress(psycopg.errors.DivisionByZero):
        db.run("select id/0 from t")
    db.session("SET log_min_duration_statement = 0", "update t set note='c' where id=2", role="postgres")
    locking = "UPDATE t SET note = 'd' WHERE id = {}".format
    first = db.session("SET deadlock_timeout = '10ms'", "BEGIN", locking(1), role="postgres")
    db.running(locking(1), after=["BEGIN", locking(2)])
    with suppress(psycopg.errors.DeadlockDetected):
        first.execute(locking(2))
    wait_for(lambda: any(entry.message == "deadlock detected" for entry in recording.window().log))

    window = recording.window()
    found = {
        entry.message.split()[0]: [window.statement_with_text(text, db.name).artifact.name for text in texts]
        for entry in window.log
        if (texts := entry.quoted_statements) and not texts[0].startswith("SET")
    }

    assert found == {"division": [division], "duration:": [update], "deadlock": [update, update]}


def test_without_pg_stat_statements_the_fingerprint_is_the_id(own_cluster, new_database, record):
    db = new_database(on=own_cluster(shared_preload_libraries=""), with_statements=False)
    recording, long = record(db), f"SELECT {{}}, {WIDE} FROM t".format
    pids = recording.blocked(
        ["SELECT * FROM t WHERE id IN (1)", "select * from t where id in (-2, 3)", long(1), long(10**40)]
    )

    window = recording.window()
    short, other_short, cut, other_cut = ids_of(window, pids)

    assert short == other_short == fingerprint("SELECT * FROM t WHERE id IN ($1)")
    assert cut == other_cut != short
    assert window.statement_with_text(long(7), None).artifact.name == cut
