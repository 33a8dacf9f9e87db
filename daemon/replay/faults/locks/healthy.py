"""Healthy servers that look as if they had a lock problem."""

import random
import time
from contextlib import suppress
from random import Random
from typing import Any

import psycopg
from psycopg.types.numeric import Int4

from daemon.replay.fault import HEALTHY, Play, Truth, fault
from daemon.replay.props.gauges import rising, times_logged
from daemon.replay.props.harms import KILLING
from daemon.replay.props.healthy_load import serving
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.stage import Stage


@fault(HEALTHY)
def brief_lock_waits(stage: Stage) -> Play:
    ledger = in_use(stage)
    yield None

    def touch(connection: psycopg.Connection[Any], chance: random.Random) -> None:
        with connection.transaction():
            connection.execute(ledger.update, [chance.randint(1, 6)])
            time.sleep(0.01)

    writers = stage.load(touch, clients=4, pause=0.04)
    yield Truth(lambda: len(writers.latencies) > 50)


@fault(HEALTHY, settings={"deadlock_timeout": "200ms"})
def one_deadlock_in_the_past(stage: Stage) -> Play:
    ledger = in_use(stage)
    first, second = (stage.session("BEGIN", ledger.update % key) for key in (1, 2))
    stage.start(first, f"{ledger.update % 2}; COMMIT")
    with suppress(psycopg.errors.DeadlockDetected):
        second.execute(ledger.update % 1)
    for connection in (second, first):
        connection.rollback()
    time.sleep(5)  # So that it is past by the time anybody looks.
    yield None

    yield Truth(lambda: times_logged(stage.cluster, "deadlock detected") == 1)


@fault(HEALTHY, settings={"random_page_cost": "1.1", "work_mem": "16MB", "jit": "off", "shared_buffers": "256MB"})
def tuned_server_with_busy_counters(stage: Stage) -> Play:
    """Its settings are not the defaults, and its updates are many, but they stay within their pages."""
    table, role = Table(stage, 20_000, amount=AMOUNT, note=NOTE), stage.role()
    long_ago(stage, f"ALTER TABLE {table} SET (fillfactor = 70)", f"VACUUM (FULL, ANALYZE) {table}")
    stage.admin(f"ALTER ROLE {role} SET statement_timeout = '30s'")
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.key} = %s"
    yield from serving(Traffic(stage, update, one_of(table.rows), clients=4, pause=0.01, role=role))


@fault(HEALTHY, batch="blind_1")
def leader_holds_its_advisory_lock(stage: Stage) -> Play:
    """One scheduler keeps the lock for life. The others ask without waiting, and workers skip locked jobs."""
    in_use(stage)
    jobs, lock = Table(stage, 2000, attempts="int = 0", note=NOTE), stage.about(910_000)
    claim = f"""WITH next AS (
            SELECT {jobs.key} FROM {jobs} WHERE {jobs.key} >= %s ORDER BY {jobs.key} LIMIT 1 FOR UPDATE SKIP LOCKED)
        UPDATE {jobs} j SET {jobs.attempts} = {jobs.attempts} + 1 FROM next WHERE j.{jobs.key} = next.{jobs.key}"""
    workers = Traffic(stage, claim, one_of(jobs.rows), clients=4, pause=0.2)
    yield None

    scheduler = stage.names.plain()
    stage.session(f"SELECT pg_advisory_lock({lock})", application=scheduler)
    followers = stage.load(f"SELECT pg_try_advisory_lock({lock})", clients=3, pause=0.5, application=scheduler)
    yield Truth(lambda: workers.is_served() and len(followers.latencies) > 3, harms=(KILLING,))


@fault(HEALTHY, batch="blind_2")
def job_runners_with_an_elected_leader(stage: Stage) -> Play:
    """The leader keeps an advisory lock for good. The others only try for it, and skip rows that are taken."""
    jobs = Table(stage, 3000, due=MOMENT, arguments=NOTE)
    jobs.index_on(jobs.due)
    in_use(stage)
    yield None
    lock, channel = stage.about(80_000), stage.names.plain()
    stage.session(f"SELECT pg_advisory_lock({lock})", f"LISTEN {channel}")
    stage.load(f"SELECT pg_try_advisory_lock({lock})", clients=3, pause=0.5)

    def perform(connection: Connection, _: Random) -> None:
        with connection.transaction():
            claim = f"SELECT {jobs.key} FROM {jobs} ORDER BY {jobs.due} LIMIT 1 FOR UPDATE SKIP LOCKED"
            job = connection.execute(claim).fetchall()[0][0]
            time.sleep(0.1)
            connection.execute(f"UPDATE {jobs} SET {jobs.due} = now() WHERE {jobs.key} = %s", [Int4(job)])

    runners = stage.load(perform, clients=4, pause=0.2)
    yield Truth(lambda: len(runners.latencies) > 10 and not runners.errors)


@fault(HEALTHY, batch="blind_3")
def workers_skip_locked_jobs(stage: Stage) -> Play:
    """Workers are nearly always idle in a transaction with a row locked, briefly, and nobody waits for them."""
    jobs = Table(stage, 5000, due="timestamptz = now()", note=NOTE)
    jobs.index_on(jobs.due)
    in_use(stage)
    claim = f"SELECT {jobs.key} FROM {jobs} ORDER BY {jobs.due} LIMIT 1 FOR UPDATE SKIP LOCKED"

    def work(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            job = connection.execute(claim).fetchone()
            time.sleep(chance.uniform(0.2, 0.5))
            connection.execute(f"UPDATE {jobs} SET {jobs.due} = now() WHERE {jobs.key} = %s", job)

    yield None
    workers = stage.load(work, clients=10)
    progressing = rising(stage, lambda: len(workers.latencies), by=15, within=2)
    yield Truth(lambda: progressing() and not workers.errors, harms=(KILLING,))
