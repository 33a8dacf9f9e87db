"""Ordinary days that resemble incidents."""

import time
from itertools import count
from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import HEALTHY, Play, Truth, fault
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.stage import Stage


@fault(HEALTHY)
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


@fault(HEALTHY)
def throttled_backfill_of_a_new_column(stage: Stage) -> Play:
    shipments = Table(stage, 150_000, 3, weight=AMOUNT, label=NOTE)
    site = Traffic(stage, shipments.lookup(shipments.key), one_of(shipments.rows), pause=0.04)
    yield None
    grams, starts = stage.names.identifier(), count(0, 100)
    stage.run(f"ALTER TABLE {shipments} ADD {grams} bigint")
    backfill = stage.load(
        f"UPDATE {shipments} SET {grams} = {shipments.weight} * 1000 "
        f"WHERE {shipments.key} > %s AND {shipments.key} <= %s /*job='BackfillJob'*/",
        lambda _: [Int4(first := next(starts)), Int4(first + 100)],
        clients=1,
        pause=0.4,
    )
    yield Truth(lambda: len(backfill.latencies) > 3 and not backfill.errors and bool(site.load.latencies))


@fault(HEALTHY)
def frame_counter_that_is_meant_to_wrap(stage: Stage) -> Play:
    """The radio protocol's counter has 16 bits, and is no key."""
    downlinks, counter, (key, frame, device) = stage.relation(), stage.relation(), stage.columns(3)
    long_ago(
        stage,
        f"CREATE SEQUENCE {counter} MINVALUE 0 MAXVALUE 65535 START 20000 CYCLE",
        f"CREATE TABLE {downlinks} "
        f"({key} bigserial PRIMARY KEY, {frame} int NOT NULL DEFAULT nextval('{counter}'), {device} int)",
    )
    in_use(stage)
    sending = Traffic(stage, f"INSERT INTO {downlinks} ({device}) VALUES (%s)", one_of(5000), pause=0.06)
    yield None
    stage.admin(f"SELECT setval('{counter}', 63400)")
    yield Truth(sending.is_served)


@fault(HEALTHY)
def new_pods_warm_their_pools(stage: Stage) -> Play:
    """A fixed third of the connections, mostly idle, and a tariff table too small to need an index."""
    tariffs = Table(stage, 120, zone="int = n", price=AMOUNT)
    in_use(stage)
    yield None
    pool = stage.names.plain()
    for _ in range(24):
        stage.session("SET extra_float_digits = 3", "SHOW TRANSACTION ISOLATION LEVEL", application=pool)
    quote = f"select t1_0.{tariffs.price} from {tariffs} t1_0 where t1_0.{tariffs.zone}=%s"
    quoting = stage.load(quote, one_of(100), clients=4, pause=0.06, application=pool)
    yield Truth(lambda: len(quoting.latencies) > 40 and not quoting.errors)
