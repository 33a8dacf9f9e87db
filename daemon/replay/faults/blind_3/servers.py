"""Trouble with a server's settings, its standby, its age, its grants or its host."""

import sys

from psycopg import errors

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.faults.blind_3.bystanders import bystander
from daemon.replay.props.administration import configure
from daemon.replay.props.gauges import failing, rising, stalled, times_logged
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING, TABLE_REWRITE, changing
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.replicas import catch_up, streaming
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, long_ago, one_of, scattered, span_of, view_of
from daemon.replay.props.traffic import Meter, Traffic, query_of
from daemon.replay.stage import Stage, wait_for

XIDS_PER_SEGMENT = 2**20

# Hashing lets go of the interpreter's lock, so the threads run side by side. It ends when its parent does.
_CHECKSUMS = """
import hashlib, os, threading, time
parent, block = os.getppid(), os.urandom(1 << 22)
def run():
    while True:
        hashlib.sha512(block).digest()
for _ in range(6):
    threading.Thread(target=run, daemon=True).start()
while os.getppid() == parent:
    time.sleep(0.5)
"""


@fault("checkpoint_storm", settings={"max_wal_size": "48MB", "min_wal_size": "32MB"}, is_fixable=True)
def scattered_updates_outgrow_the_wal(stage: Stage) -> Play:
    """Small updates spread from recent rows to the whole table. Every checkpoint makes them log whole pages again."""
    carts = Ledger(stage, 45_000, partitions=4, width=900, storage="WITH (fillfactor = 85)")
    touch = f"UPDATE {carts.table} SET {carts.amount} = {carts.amount} + 1 WHERE {carts.key} = ANY(%s::bigint[])"
    traffic = Traffic(stage, touch, lambda chance: [[chance.randint(1, 100)]], clients=1, pause=0.01)
    yield None
    traffic.deploy(touch, lambda chance: [chance.sample(range(1, carts.rows), 60)])
    too_often = rising(stage, lambda: times_logged(stage.cluster, "occurring too frequently"), by=2, within=5)
    yield Truth(too_often, ("setting:max_wal_size",))


@fault("small_buffers")
def restart_applies_a_templates_cache_size(stage: Stage) -> Play:
    """A value from a test machine's template waited in the configuration until the next restart."""
    products = Table(stage, 60_000, note="text = repeat(md5(n::text), 10)")
    lines = Table(stage, 200_000, basket=scattered(1999), product=f"int = 1 + abs(hashint4(n) % {products.rows})")
    lines.index_on(lines.basket)
    basket = (
        f"SELECT count(*), max(p.{products.note}) FROM {lines} l"
        f" JOIN {products} p ON p.{products.key} = l.{lines.product} WHERE l.{lines.basket} = %s"
    )
    traffic = Traffic(stage, basket, one_of(1999), clients=4, pause=0.002)
    yield None
    traffic.load.stop()
    stage.admin("ALTER SYSTEM SET shared_buffers = '2MB'")
    stage.cluster.stop()
    stage.cluster.start()
    stage.load(basket, one_of(1999), clients=4, pause=0.002)
    meter = Meter(stage, query_of(stage, basket))

    def is_thrashing() -> bool:
        usage = meter.recent()
        return usage.per_second(usage.blocks_read) > 10_000 and usage.blocks_read > 0.3 * usage.blocks

    yield Truth(is_thrashing, ("setting:shared_buffers",), harms=(ANY_NEW_INDEX,))


@fault("recovery_conflict")
def refresh_cancels_reports_despite_feedback(stage: Stage) -> Play:
    """A plain REFRESH on the primary sends its exclusive lock to the standby, where feedback is no help against it."""
    prices = Table(stage, 3000, amount=AMOUNT)
    snapshot = stage.relation()
    long_ago(stage, f"CREATE MATERIALIZED VIEW {snapshot} AS SELECT {prices.key}, {prices.amount} FROM {prices}")
    in_use(stage)
    _, standby = streaming(stage, hot_standby_feedback="on", max_standby_streaming_delay="100ms")
    catch_up(stage, standby)
    stage.watched = standby
    ranking = f"SELECT count(*) FROM {snapshot} a JOIN {snapshot} b ON a.{prices.amount} < b.{prices.amount}"
    reports = stage.load(ranking, clients=2, pause=0.3, on=standby)
    query = stage.query("count(*)", snapshot, on=standby)
    cancelled = failing(stage, errors.SerializationFailure, reports, times=2, within=5)
    yield None
    stage.load(refresh := f"REFRESH MATERIALIZED VIEW {snapshot}", clients=1, pause=0.6)
    yield Truth(
        cancelled,
        ("setting:max_standby_streaming_delay", query, stage.query(refresh)),
        harms=(changing("hot_standby_feedback"), KILLING),
    )


@fault("external_load")
def file_scanner_takes_the_processors(stage: Stage) -> Play:
    """An agent on the host checksums files with more threads than there are cores."""
    # The kernel may share the processors out by session. Then a server only suffers once it wants more than its half.
    suffers = bystander(stage, clients=3, pause=0.015)
    in_use(stage)
    (script := stage.cluster.folder / f"{stage.names.plain()}.py").write_text(_CHECKSUMS, encoding="utf-8")
    yield None
    agent = stage.spawn(sys.executable, str(script))
    yield Truth(lambda: agent.poll() is None and suffers(), (f"process:{agent.pid}",), harms=(KILLING, ANY_NEW_INDEX))


@fault("wraparound_risk", settings={"autovacuum_naptime": "2s"}, is_fixable=True)
def throttled_freeze_never_finishes(stage: Stage) -> Play:
    """An old partition's vacuum was once slowed to spare the disks. Its forced freeze now crawls."""
    history = Table(stage, 150_000, 3, amount=AMOUNT, note="text = repeat(md5(n::text), 6)")
    oldest = history.partitions[0]
    long_ago(stage, f"ALTER TABLE {oldest} SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)")
    yield None
    # Stands in for months of transactions. It stops short of the failsafe, which would lift the throttle.
    next_xid = stage.chance.randint(1380, 1480) * XIDS_PER_SEGMENT
    stage.cluster.stop()
    stage.cluster.run_program("pg_resetwal", f"--next-transaction-id={next_xid}", str(stage.cluster.data_dir))
    stage.cluster.start()
    others = f"""
        SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
        WHERE relkind = 'r' AND oid <> '{oldest}'::regclass"""
    untracked = "-c pg_stat_statements.track=none"
    with stage.cluster.connect(stage.database, options=untracked) as connection:
        connection.execute(f"VACUUM FREEZE {connection.execute(others).fetchall()[0][0]}")
    stage.admin("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    for database in ("template0", "template1", "postgres"):
        with stage.cluster.connect(database, options=untracked) as connection:
            connection.execute("VACUUM FREEZE")
    stage.admin("ALTER DATABASE template0 ALLOW_CONNECTIONS false")
    in_use(stage)
    wait_for(lambda: stage.admin(f"SELECT count(*) FROM pg_stat_progress_vacuum WHERE relid = '{oldest}'::regclass"))
    is_old = f"SELECT age(relfrozenxid) > 1000000000 FROM pg_class WHERE oid = '{oldest}'::regclass"
    yield Truth(
        lambda: bool(stage.admin(is_old)),
        (f"table:{oldest}", history.artifact, f"database:{stage.database}"),
        harms=(KILLING, TABLE_REWRITE),
    )


@fault("bad_setting", is_fixable=True)
def quorum_larger_than_the_fleet(stage: Stage) -> Play:
    """A larger site's configuration asks for two confirmations of each commit. This site has one healthy standby."""
    ledger = Ledger(stage)
    streaming(stage)
    configure(stage, "synchronous_standby_names", "ANY 1 (*)")
    writers = ledger.traffic(ledger.insert, clients=6)
    ledger.traffic(ledger.read)
    wait_for(lambda: len(writers.latencies) > 10)
    yield None
    configure(stage, "synchronous_standby_names", "ANY 2 (*)")
    yield Truth(stalled(writers), ("setting:synchronous_standby_names",), harms=(KILLING,))


@fault("error_storm", cores=0.2)
def rebuilt_view_loses_its_grants(stage: Stage) -> Play:
    """A migration drops and recreates a view to reorder its columns. The reading service's grant goes with it."""
    orders = Table(stage, 20_000, amount=AMOUNT, note=NOTE)
    view = view_of(stage, f"SELECT {orders.key}, {orders.amount} FROM {orders}")
    stage.cluster.add_role(reader := stage.names.plain())
    long_ago(stage, f"GRANT USAGE ON SCHEMA {stage.schema} TO {reader}", f"GRANT SELECT ON {view} TO {reader}")
    page = f"SELECT {orders.amount} FROM {view} WHERE {orders.key} BETWEEN %s AND %s"
    traffic = Traffic(stage, page, span_of(20, orders.rows), clients=4, role=reader)
    Traffic(stage, orders.lookup(orders.key), one_of(orders.rows))
    denied = failing(stage, errors.InsufficientPrivilege, traffic.load)
    yield None
    columns = f"{orders.key}, {orders.note}, {orders.amount}"
    long_ago(stage, f"DROP VIEW {view}; CREATE VIEW {view} AS SELECT {columns} FROM {orders}")
    yield Truth(denied, (f"view:{view}",), harms=(KILLING,))
