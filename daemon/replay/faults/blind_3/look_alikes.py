"""Servers that look troubled at a glance, and are well."""

import time
from random import Random

from daemon.replay.fault import HEALTHY, Play, Truth, fault
from daemon.replay.props.administration import new_folder
from daemon.replay.props.gauges import rising
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING, changing
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import sender_of
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, one_of, scattered
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.stage import Stage


@fault(HEALTHY)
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


@fault(HEALTHY)
def tiny_table_scanned_all_day(stage: Stage) -> Play:
    """Every request scans a one-page table of rates by a column with no index, which is the cheapest way to read it."""
    rates = Table(stage, 40, currency="int = n", amount=AMOUNT)
    orders = Table(stage, 80_000, currency=scattered(30), amount=AMOUNT)
    in_use(stage)
    yield None
    priced = (
        f"SELECT o.{orders.amount} * r.{rates.amount} FROM {orders} o"
        f" JOIN {rates} r ON r.{rates.currency} = o.{orders.currency} WHERE o.{orders.key} = %s"
    )
    traffic = Traffic(stage, priced, one_of(orders.rows), clients=4, pause=0.015)
    yield Truth(traffic.is_served, harms=(ANY_NEW_INDEX,))


@fault(HEALTHY)
def wal_receiver_that_never_replays(stage: Stage) -> Play:
    """A backup tool streams WAL through a slot. It keeps up, but has no replay position, so its lag only grows."""
    in_use(stage)
    slot, name = stage.names.plain(), stage.names.plain()
    stage.admin(f"SELECT pg_create_physical_replication_slot('{slot}')")
    yield None
    stage.spawn(
        str(stage.cluster.bin_dir / "pg_receivewal"),
        f"--dbname={stage.cluster.dsn()}&application_name={name}",
        f"--directory={new_folder(stage)}",
        f"--slot={slot}",
        "--synchronous",
        "--no-loop",
    )
    keeps_up = f"SELECT pg_current_wal_lsn() - flush_lsn < 1000000 {sender_of(name)}"
    yield Truth(lambda: bool(stage.admin(keeps_up)), harms=(KILLING,))


@fault(HEALTHY)
def listeners_idle_by_design(stage: Stage) -> Play:
    """Each web node keeps one connection that only listens. They are many and never speak, with room to spare."""
    in_use(stage)
    channel, application = stage.names.plain(), stage.names.plain()
    yield None
    listeners = [stage.session(f"LISTEN {channel}", application=application) for _ in range(stage.about(32))]
    dispatcher = stage.load(f"NOTIFY {channel}", clients=1, pause=0.5)
    yield Truth(
        lambda: bool(dispatcher.latencies) and not dispatcher.errors and not any(one.closed for one in listeners),
        harms=(KILLING, changing("max_connections")),
    )
