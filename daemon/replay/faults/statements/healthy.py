"""Healthy servers that look as if they had a slow or heavy statement."""

from itertools import count
from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import HEALTHY, Play, Truth, fault
from daemon.replay.props.harms import KILLING
from daemon.replay.props.healthy_load import lookups, serving
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, parent_and_child, span_of
from daemon.replay.props.traffic import Connection, Meter, Traffic, query_of
from daemon.replay.stage import Stage, wait_for


@fault(HEALTHY)
def plain_pgbench(stage: Stage) -> Play:
    initializing = stage.pgbench(None, "--initialize", "--scale=5")
    wait_for(lambda: initializing.poll() == 0)
    stage.pgbench(None, "--client=4", "--rate=300")
    meter = Meter(stage, query_of(stage, "UPDATE pgbench_accounts"))
    yield None
    yield Truth(holds=lambda: meter.rows_per_second() > 0)


@fault(HEALTHY)
def thousands_of_independent_lookups(stage: Stage) -> Play:
    table = Table(stage, 300_000, amount=AMOUNT, note=NOTE)
    lookup = f"SELECT * FROM {table} WHERE {table.key} = :key"
    stage.pgbench(f"\\set key random(1, {table.rows})\n{lookup}", "--client=12", "--rate=2000", "--protocol=prepared")
    meter = Meter(stage, query_of(stage, lookup))
    yield None
    yield Truth(holds=lambda: meter.rows_per_second() > 0)


@fault(HEALTHY)
def bulk_load_that_hurts_nobody(stage: Stage) -> Play:
    readers, table = lookups(stage, Table(stage, 100_000, note=NOTE)), Table(stage, 200_000, amount=AMOUNT)
    starts, batch = count(table.rows + 1, 5000), f"INSERT INTO {table} SELECT %s + n, n FROM generate_series(0, 4999) n"
    yield from serving(readers, Traffic(stage, batch, lambda _: [Int4(next(starts))], clients=1, pause=0.25))


@fault(HEALTHY)
def purge_in_small_batches(stage: Stage) -> Play:
    """Its foreign key has an index."""
    parent, child = parent_and_child(stage, 150_000, 2)
    child.refer(child.owner, parent.name, "ON DELETE CASCADE")
    starts, purge = count(1, 20), f"DELETE FROM {parent} WHERE {parent.key} BETWEEN %s AND %s"
    purger = Traffic(stage, purge, lambda _: [Int4(first := next(starts)), Int4(first + 19)], clients=1, pause=0.1)
    yield from serving(lookups(stage, child), purger)


@fault(HEALTHY)
def joins_and_subqueries_with_their_indexes(stage: Stage) -> Play:
    parent, child = parent_and_child(stage, 50_000, 6, partitions=3)
    of_parent, page = f"c.{child.owner} = p.{parent.key}", f"WHERE p.{parent.key} BETWEEN %s AND %s"
    join = f"SELECT p.{parent.note}, c.{child.amount} FROM {parent} p JOIN {child} c ON {of_parent} {page}"
    counts = f"SELECT p.{parent.note}, (SELECT count(*) FROM {child} c WHERE {of_parent}) FROM {parent} p {page}"
    yield from serving(*(Traffic(stage, statement, span_of(10, parent.rows)) for statement in (join, counts)))


@fault(HEALTHY)
def paging_by_key_and_shallow_offsets(stage: Stage) -> Play:
    table = Table(stage, 400_000, created=MOMENT, note=NOTE)
    onward = f"SELECT * FROM {table} WHERE {table.key} > %s ORDER BY {table.key} LIMIT 200"
    newest = f"SELECT * FROM {table} ORDER BY {table.key} DESC LIMIT 25 OFFSET %s"
    yield from serving(Traffic(stage, onward, one_of(table.rows)), Traffic(stage, newest, one_of(100)))


@fault(HEALTHY)
def occasional_report_that_spills(stage: Stage) -> Play:
    table = Table(stage, 120_000, amount=AMOUNT, note=NOTE)
    report = f"SELECT count(DISTINCT {table.note}) FROM {table}"
    stage.run(report)
    stage.load(report, clients=1, pause=4)
    yield from serving(lookups(stage, table))


@fault(HEALTHY, batch="blind_1")
def throttled_backfill(stage: Stage) -> Play:
    """A new column is filled by key, in small batches with rests between them."""
    users = Table(stage, 120_000, amount=AMOUNT, note=NOTE)
    added = stage.names.identifier()
    long_ago(stage, f"ALTER TABLE {users} ADD COLUMN {added} text")
    named = f"SELECT {users.amount}, {users.note} FROM {users} WHERE {users.key} = %s"
    readers = Traffic(stage, named, one_of(users.rows), clients=3, pause=0.05)
    yield None

    starts = count(1, 100)

    def fill(connection: Connection, _: Random) -> None:
        first = next(starts)
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '1s'")
            connection.execute(
                f"UPDATE {users} SET {added} = upper({users.note}) WHERE {users.key} >= %s AND {users.key} < %s",
                [Int4(first), Int4(first + 100)],
            )

    backfill = stage.load(fill, clients=1, pause=0.25)
    yield Truth(lambda: readers.is_served() and len(backfill.latencies) > 4, harms=(KILLING,))


@fault(HEALTHY, batch="blind_2")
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
