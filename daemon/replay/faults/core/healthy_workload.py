"""Busy servers with nothing wrong, each of which resembles a fault of the workload; and two harmless oddities."""

from itertools import count

from psycopg.types.numeric import Int4

from daemon.replay.fault import DECOY, HEALTHY, Play, Truth, fault
from daemon.replay.props.sample_tables import (
    AMOUNT,
    MOMENT,
    NOTE,
    Table,
    long_ago,
    one_of,
    parent_and_child,
    scattered,
    span_of,
)
from daemon.replay.props.traffic import Meter, Traffic, query_of
from daemon.replay.stage import Stage, wait_for


def serving(*traffic: Traffic) -> Play:
    yield None
    yield Truth(holds=lambda: all(one.is_served() for one in traffic))


def lookups(stage: Stage, table: Table) -> Traffic:
    return Traffic(stage, table.lookup(table.key), one_of(table.rows), pause=0.01)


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
def many_indexes_all_in_use(stage: Stage) -> Play:
    fields = {f"field{number}": scattered(20_000 + number) for number in range(6)}
    table = Table(stage, 120_000, **fields)
    columns = [getattr(table, field) for field in fields]
    for column in columns:
        table.index_on(column)
    readers = [Traffic(stage, table.lookup(column), one_of(20_000), clients=1) for column in columns]
    update = f"UPDATE {table} SET {columns[0]} = {columns[0]} + 1 WHERE {table.key} = %s"
    yield from serving(*readers, Traffic(stage, update, one_of(table.rows)))


@fault(HEALTHY)
def occasional_report_that_spills(stage: Stage) -> Play:
    table = Table(stage, 120_000, amount=AMOUNT, note=NOTE)
    report = f"SELECT count(DISTINCT {table.note}) FROM {table}"
    stage.run(report)
    stage.load(report, clients=1, pause=4)
    yield from serving(lookups(stage, table))


@fault(HEALTHY, settings={"random_page_cost": "1.1", "work_mem": "16MB", "jit": "off", "shared_buffers": "256MB"})
def tuned_server_with_busy_counters(stage: Stage) -> Play:
    """Its settings are not the defaults, and its updates are many, but they stay within their pages."""
    table, role = Table(stage, 20_000, amount=AMOUNT, note=NOTE), stage.role()
    long_ago(stage, f"ALTER TABLE {table} SET (fillfactor = 70)", f"VACUUM (FULL, ANALYZE) {table}")
    stage.admin(f"ALTER ROLE {role} SET statement_timeout = '30s'")
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.key} = %s"
    yield from serving(Traffic(stage, update, one_of(table.rows), clients=4, pause=0.01, role=role))


@fault(DECOY, cores=0.1)
def unused_index(stage: Stage) -> Play:
    table = Table(stage, 100_000, created=MOMENT, note=NOTE)
    table.index_on(table.note)
    yield from serving(Traffic(stage, table.lookup(table.key), one_of(table.rows), clients=1))


@fault(DECOY, cores=0.1)
def scans_of_a_tiny_table(stage: Stage) -> Play:
    table = Table(stage, 120, code="int = n", note=NOTE)
    yield from serving(Traffic(stage, table.lookup(table.code), one_of(table.rows), clients=1, pause=0.01))
