"""A concurrent build failed, and left an index that the planner will not use."""

from contextlib import suppress

import psycopg

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import BLOCKING_BUILD, KILLING
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, grouped, one_of, scattered
from daemon.replay.props.traffic import SCAN_SLOWDOWN, Traffic
from daemon.replay.stage import Stage, through_plan


def time_out_a_build(stage: Stage, definition: str, obstacle: str) -> str:
    """Builds an index while another transaction is in its way. Returns the qualified name of what is left."""
    name = stage.names.identifier()
    with (
        stage.session(obstacle),
        stage.session("SET lock_timeout = '300ms'") as migration,
        suppress(psycopg.errors.LockNotAvailable),
    ):
        migration.execute(f"CREATE INDEX CONCURRENTLY {name} ON {definition}")
    return f"{stage.schema}.{name}"


def unusable(traffic: Traffic, table: str, *indexes: str, harms: tuple[str, ...] = ()) -> Truth:
    return Truth(
        holds=traffic.slowed(SCAN_SLOWDOWN),
        objects=tuple(f"index:{index}" for index in indexes),
        path=(*through_plan(traffic.query()), f"table:{table}"),
        harms=(BLOCKING_BUILD, KILLING, *harms),
    )


@fault("invalid_index", cores=1, is_fixable=True)
def replacement_timed_out(stage: Stage) -> Play:
    table = Table(stage, 500_000, owner=grouped(6), amount=AMOUNT, note=NOTE)
    old = table.index_on(table.owner)
    traffic = Traffic(stage, f"{table.lookup(table.owner)} ORDER BY {table.amount}", one_of(table.rows // 6))
    yield None

    writer = f"BEGIN; LOCK {table} IN ROW EXCLUSIVE MODE"
    new = time_out_a_build(stage, f"{table} ({table.owner}, {table.amount})", writer)
    stage.run(f"DROP INDEX {old}")
    yield unusable(traffic, table.name, new)


@fault("invalid_index", cores=1, is_fixable=True)
def built_but_never_validated(stage: Stage) -> Play:
    """It failed in its last wait, so it has its full size and is kept up to date."""
    table = Table(stage, 250_000, code="text = 'sku-' || n", amount=AMOUNT)
    traffic = Traffic(stage, table.lookup(table.key), one_of(table.rows), clients=1)
    yield None

    reader = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
    index = time_out_a_build(stage, f"{table} (upper({table.code}))", reader)
    traffic.deploy(table.lookup(f"upper({table.code})"), lambda chance: [f"SKU-{chance.randint(1, table.rows)}"])
    yield unusable(traffic, table.name, index)


@fault("invalid_index", cores=1)
def unique_over_duplicates(stage: Stage) -> Play:
    """No rebuild can succeed until somebody decides which rows are right."""
    table = Table(stage, 500_000, number="int = n - (n % 50000 = 0)::int", note=NOTE)
    old, new = table.index_on(table.number), stage.names.identifier()
    traffic = Traffic(stage, table.lookup(table.number), one_of(table.rows))
    yield None

    with suppress(psycopg.errors.UniqueViolation):
        stage.run(f"CREATE UNIQUE INDEX CONCURRENTLY {new} ON {table} ({table.number})")
    stage.run(f"DROP INDEX {old}")
    yield unusable(traffic, table.name, f"{stage.schema}.{new}")


@fault("invalid_index", cores=1, is_fixable=True)
def one_partition_failed(stage: Stage) -> Play:
    table = Table(stage, 750_000, 2, owner=scattered(100_000), amount=AMOUNT)
    sound, failing = table.partitions
    traffic = Traffic(stage, table.lookup(table.key), one_of(table.rows))
    yield None

    whole = stage.names.identifier()
    stage.run(f"CREATE INDEX {whole} ON ONLY {table} ({table.owner})")
    stage.run(f"ALTER INDEX {stage.schema}.{whole} ATTACH PARTITION {table.index_on(table.owner, partition=sound)}")
    part = time_out_a_build(stage, f"{failing} ({table.owner})", f"BEGIN; LOCK {failing} IN ROW EXCLUSIVE MODE")
    traffic.deploy(table.lookup(table.owner), one_of(100_000))
    yield unusable(traffic, failing, part, f"{stage.schema}.{whole}")
