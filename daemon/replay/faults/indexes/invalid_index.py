"""A concurrent build failed, and left an index that the planner will not use."""

from contextlib import suppress

import psycopg
from psycopg import errors
from psycopg.errors import LockNotAvailable

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import BLOCKING_BUILD, KILLING
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, grouped, one_of, scattered
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, SCAN_SLOWDOWN, Traffic, reads_over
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


@fault("invalid_index", is_fixable=True, batch="blind_1")
def migration_retried_if_not_exists(stage: Stage) -> Play:
    """The build timed out. Its retry found the name taken, passed, and went on to drop the index it was to replace."""
    messages = Table(stage, 180_000, thread=scattered(9000), at=MOMENT, note=NOTE)
    old = messages.index_on(messages.thread)
    latest = f"""SELECT m.{messages.key}, m.{messages.note} FROM {messages} AS m
        WHERE m.{messages.thread} = %s ORDER BY m.{messages.at} DESC LIMIT 25"""
    query = Traffic(stage, latest, one_of(9000), clients=3).query()
    yield None

    new = stage.names.identifier()
    build = f"CREATE INDEX CONCURRENTLY IF NOT EXISTS {new} ON {messages} ({messages.thread}, {messages.at} DESC)"
    writer = stage.session("BEGIN", f"UPDATE {messages} SET {messages.at} = now() WHERE {messages.key} = 1")
    migration = stage.session("SET lock_timeout = '300ms'")
    with suppress(LockNotAvailable):
        migration.execute(build)
    writer.execute("COMMIT")
    for statement in ("RESET lock_timeout", build, f"DROP INDEX CONCURRENTLY {old}"):
        migration.execute(statement)
    migration.close()
    yield Truth(
        reads_over(stage, query, 500),
        (f"index:{stage.schema}.{new}",),
        (*through_plan(query), messages.artifact),
        (BLOCKING_BUILD,),
    )


@fault("invalid_index", is_fixable=True, batch="blind_2")
def retried_migration_skips_the_failed_build(stage: Stage) -> Play:
    """The build timed out. On the retry IF NOT EXISTS passed over what it left, and the old index was dropped."""
    tickets = Table(stage, 250_000, tenant=scattered(9000), opened=MOMENT, subject=NOTE)
    old = tickets.index_on(tickets.tenant)
    inbox = Traffic(
        stage,
        f"SELECT {tickets}.* FROM {tickets} WHERE {tickets}.{tickets.tenant} = %s "
        f"ORDER BY {tickets}.{tickets.opened} DESC LIMIT 25",
        one_of(9000),
        clients=3,
    )
    yield None
    new = stage.names.identifier()
    build = f"CREATE INDEX CONCURRENTLY IF NOT EXISTS {new} ON {tickets} ({tickets.tenant}, {tickets.opened} DESC)"
    writer = stage.session("BEGIN", f"UPDATE {tickets} SET {tickets.subject} = '' WHERE {tickets.key} = 1")
    with suppress(errors.LockNotAvailable):
        stage.session("SET lock_timeout = '200ms'", build)
    writer.execute("COMMIT")
    stage.session(build, f"DROP INDEX CONCURRENTLY {old}")
    yield Truth(
        inbox.slowed(CLEAR_SLOWDOWN),
        (f"index:{stage.schema}.{new}",),
        (*through_plan(inbox.query()), tickets.artifact),
        (BLOCKING_BUILD,),
    )
