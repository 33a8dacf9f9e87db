"""A queue that is too long to ask the server about gives the same holders as a short one."""

from functools import partial

import pytest

from monitor.artifacts import session_artifact
from monitor.collectors import sessions
from monitor.collectors.sessions import SessionCollector
from monitor.signals import Metric
from monitor.workload import lock_queues
from monitor.workload.sessions import MOST_ASKED, SESSIONS
from tests.harness import wait_for

WAITERS = MOST_ASKED + 5
ROW, TABLE = "UPDATE t SET n = 1 WHERE id = 1", "TABLE t"
WAITS = "SELECT count(*) FROM pg_locks WHERE pid = %s AND waitstart IS NOT NULL"
QUEUES = {
    "a row": ([ROW], [ROW] * WAITERS),
    "an advisory lock": (["SELECT pg_advisory_xact_lock(1)"], ["SELECT pg_advisory_xact_lock(1)"] * WAITERS),
    "a migration behind two readers": ([TABLE, TABLE], ["ALTER TABLE t ADD x int", *[TABLE, ROW] * (WAITERS // 2)]),
    "two migrations": ([ROW], ["CREATE INDEX ON t (n)", *[ROW] * WAITERS, "TRUNCATE t", TABLE]),
}


def queue_up(db, held, wanted):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    holders = [db.session("BEGIN", statement).info.backend_pid for statement in held]
    waiters = [db.session() for _ in wanted]
    for waiter, statement in zip(waiters, wanted, strict=True):
        waiter.pgconn.send_query(statement.encode())
        wait_for(partial(db.ask, WAITS, waiter.info.backend_pid))
    return holders, [waiter.info.backend_pid for waiter in waiters]


@pytest.mark.slow
@pytest.mark.parametrize(("held", "wanted"), QUEUES.values(), ids=QUEUES)
def test_each_blocker_is_one_that_the_server_names_and_every_waiter_is_behind_its_holder(db, watch, held, wanted):
    watcher = watch(db)
    holders, waiters = queue_up(db, held, wanted)

    sample = watcher.sessions_now()

    assert {queue.holder: set(queue.waiters) for queue in sample.queues} == {
        session_artifact(pid): set(waiters) for pid in holders
    }
    assert [queue.waiters[0] for queue in sample.queues] == waiters[:1] * len(holders)
    for pid in waiters:
        ours, true = set(sample.by_pid[pid].blocked_by), set(db.ask("SELECT pg_blocking_pids(%s)", pid))
        assert true & set(holders) <= ours <= true
        assert 0 < len(ours) <= 3
    readings = {reading.metric: reading.value for reading in watcher.states[SessionCollector].readings}
    assert readings[Metric.BLOCKED_SESSIONS] >= len(waiters)


@pytest.mark.slow
def test_of_many_holders_with_the_same_waiters_only_some_are_kept(db, watch, monkeypatch):
    monkeypatch.setattr(lock_queues, "MOST_QUEUED", 7)
    watcher = watch(db)
    holders, waiters = queue_up(db, [TABLE] * 5, ["TRUNCATE t", TABLE, TABLE, TABLE])

    queues = watcher.sessions_now().queues

    assert [set(queue.waiters) for queue in queues] == [set(waiters)] * 2
    assert {queue.holder_pid for queue in queues} < set(holders)


@pytest.mark.slow
def test_a_long_queue_that_has_lasted_is_sampled_half_as_often_and_no_time_is_lost(db, watch, monkeypatch):
    monkeypatch.setattr(sessions, "LONG_QUEUE", 3)
    monkeypatch.setattr(sessions, "KNOWN_QUEUE_SECONDS", 0)
    watcher = watch(db)
    collector, interval = watcher.collector(SessionCollector), watcher.target.intervals.sessions_interval
    assert collector.pause_after(0.01) == 0
    queue_up(db, [ROW], [ROW] * 3)

    for at in (100, 100 + 2 * interval):
        collector.collect(at)

    assert collector.pause_after(0.01) == interval
    assert watcher.target.history.latest(SESSIONS, 1000)[1].seconds == pytest.approx(2 * interval)
