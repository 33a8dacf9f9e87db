"""A statement scans a large table for a few rows."""

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import BLOCKING_BUILD, KILLING
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, grouped, one_of, scattered, view_of
from daemon.replay.props.traffic import SCAN_SLOWDOWN, Traffic
from daemon.replay.stage import Stage, through_plan


def scanning(traffic: Traffic, *tables: str) -> Truth:
    return Truth(
        holds=traffic.slowed(SCAN_SLOWDOWN),
        objects=tuple(f"table:{table}" for table in tables),
        path=through_plan(traffic.query()),
        harms=(BLOCKING_BUILD, KILLING),
    )


@fault("missing_index", cores=1, is_fixable=True)
def dropped_by_a_migration(stage: Stage) -> Play:
    table = Table(stage, 500_000, owner=grouped(8), note=NOTE)
    index = table.index_on(table.owner)
    traffic = Traffic(stage, table.lookup(table.owner), one_of(table.rows // 8))
    yield None

    stage.run(f"DROP INDEX {index}")
    yield scanning(traffic, table.name)


@fault("missing_index", is_fixable=True)
def many_readers_of_a_large_table(stage: Stage) -> Play:
    """D-Bot's injection."""
    table = Table(stage, 1_000_000, serial="int = n * 3", amount=AMOUNT)
    traffic = Traffic(stage, table.lookup(table.key), one_of(table.rows), clients=stage.chance.randint(5, 8))
    yield None

    traffic.deploy(table.lookup(table.serial))
    yield scanning(traffic, table.name)


@fault("missing_index", cores=1, is_fixable=True)
def newest_partition_left_out(stage: Stage) -> Play:
    table = Table(stage, 750_000, 2, owner=scattered(90_000), amount=AMOUNT)
    indexes = [table.index_on(table.owner, partition=partition) for partition in table.partitions]
    traffic = Traffic(stage, f"SELECT sum({table.amount}) FROM {table} WHERE {table.owner} = %s", one_of(90_000))
    yield None

    stage.run(f"DROP INDEX {indexes[-1]}")
    yield scanning(traffic, table.partitions[-1], table.name)


@fault("missing_index", cores=1, is_fixable=True)
def expression_behind_a_view(stage: Stage) -> Play:
    table = Table(stage, 250_000, email="text = 'User' || n || '@example.com'", joined=MOMENT)
    table.index_on(table.email)
    view = view_of(stage, f"SELECT {table.key}, {table.email} FROM {table} WHERE {table.joined} IS NOT NULL")
    exact = f"SELECT * FROM {view} WHERE {table.email} = %s"
    traffic = Traffic(stage, exact, lambda chance: [f"User{chance.randint(1, table.rows)}@example.com"], clients=1)
    yield None

    traffic.deploy(f"SELECT * FROM {view} WHERE lower({table.email}) = lower(%s)")
    yield scanning(traffic, table.name)


@fault("missing_index", cores=1, is_fixable=True)
def update_by_two_columns(stage: Stage) -> Play:
    table = Table(stage, 450_000, shelf=grouped(600), place=scattered(600), amount=AMOUNT)
    index = table.index_on(table.shelf, table.place)
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.shelf} = %s AND {table.place} = %s"
    traffic = Traffic(stage, update, lambda chance: [Int4(chance.randint(1, 600)) for _ in range(2)])
    yield None

    stage.run(f"DROP INDEX {index}")
    yield scanning(traffic, table.name)


@fault("missing_index", cores=1, is_fixable=True)
def inner_side_of_a_join(stage: Stage) -> Play:
    parent = Table(stage, 60_000, code="text = 'R-' || n", note=NOTE)
    child = Table(stage, 500_000, owner=scattered(parent.rows), amount=AMOUNT)
    parent.index_on(parent.code)
    index = child.index_on(child.owner)
    join = f"""
        SELECT p.{parent.note}, c.{child.amount} FROM {parent} p JOIN {child} c ON c.{child.owner} = p.{parent.key}
        WHERE p.{parent.code} = %s"""
    traffic = Traffic(stage, join, lambda chance: [f"R-{chance.randint(1, parent.rows)}"], clients=1)
    yield None

    stage.run(f"DROP INDEX {index}")
    yield scanning(traffic, child.name)
