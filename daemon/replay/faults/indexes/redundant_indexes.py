"""Every write has to keep up indexes that no reader needs."""

import re
from collections.abc import Sequence
from itertools import count
from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_DROPPED_INDEX, ANY_NEW_INDEX, BLOCKING_BUILD, KILLING
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, scattered, span_of
from daemon.replay.props.traffic import MILD_SLOWDOWN, Meter, Traffic
from daemon.replay.stage import Stage, wait_for

EXTRA_BLOCKS = 2
"""A multiple of the usual cost. The indexes cost twice this, so dropping most of them counts as a fix."""


def weighed_down(stage: Stage, table: Table, writer: Traffic, extras: Sequence[str], kept: str = "") -> Play:
    meter, slowed = Meter(stage, query := writer.query()), writer.slowed(MILD_SLOWDOWN)
    usual = wait_for(meter.blocks_per_call)
    yield None

    for keys in extras:
        table.index_on(keys)
    needed = ("_pkey", *([re.escape(kept.split(".")[-1].strip('"'))] if kept else []))
    yield Truth(
        holds=lambda: meter.blocks_per_call() > EXTRA_BLOCKS * usual and slowed(),
        objects=(table.artifact, *(f"table:{partition}" for partition in table.partitions)),
        path=(query,),
        harms=(f"{ANY_DROPPED_INDEX}.*({'|'.join(needed)})", KILLING, *(() if table.partitions else (BLOCKING_BUILD,))),
    )


@fault("redundant_indexes", cores=0.5, is_fixable=True)
def one_on_every_column(stage: Stage) -> Play:
    """D-Bot's injection, made again and again: on a new server, only a duplicate can be shown to be needless."""
    table = Table(stage, 100_000, owner=scattered(20_000), note=NOTE)
    table.index_on(table.note)
    kept = table.index_on(table.owner)
    Traffic(stage, table.lookup(table.owner), one_of(20_000), clients=1)
    update = f"UPDATE {table} SET {table.owner} = {table.owner} + 1 WHERE {table.key} BETWEEN %s AND %s"
    writer = Traffic(stage, update, span_of(40, table.rows), pause=0.06)
    yield from weighed_down(stage, table, writer, [table.key, table.owner, table.note] * 5, kept)


@fault("redundant_indexes", cores=0.5, is_fixable=True)
def same_migration_run_again_and_again(stage: Stage) -> Play:
    table = Table(stage, 150_000, token=NOTE, created=MOMENT)
    table.index_on(table.token)
    Traffic(stage, table.lookup(table.token), lambda chance: [chance.randbytes(16).hex()], clients=1)
    starts = count(table.rows + 1, 100)
    insert = f"INSERT INTO {table} SELECT %s + n, md5(random()::text), now() FROM generate_series(0, 99) n"
    writer = Traffic(stage, insert, lambda _: [Int4(next(starts))], pause=0.06)
    yield from weighed_down(stage, table, writer, [table.token] * 7 + [table.key] * 2)


@fault("redundant_indexes", cores=0.5, is_fixable=True)
def overlapping_on_a_partitioned_table(stage: Stage) -> Play:
    """Each repeats the columns of a unique index, which must stay."""
    table = Table(stage, 200_000, 3, owner=scattered(9000), amount=AMOUNT, created=MOMENT, note=NOTE)
    owner, amount, created = table.owner, table.amount, table.created
    kept = stage.names.identifier()
    long_ago(stage, f"CREATE UNIQUE INDEX {kept} ON {table} ({owner}, {amount}, {created}, {table.key})")
    update = f"UPDATE {table} SET {amount} = {amount} + 1 WHERE {table.key} BETWEEN %s AND %s"
    writer = Traffic(stage, update, span_of(60, table.rows), pause=0.06)
    yield from weighed_down(stage, table, writer, [f"{owner}, {amount}, {created}, {table.key}"] * 10, kept)


@fault("redundant_indexes", is_fixable=True, batch="blind_2")
def schema_tool_adds_its_indexes_at_each_start(stage: Stage) -> Play:
    trucks = Table(stage, 15_000, fleet=scattered(500), seen=MOMENT, cell=NOTE, speed=AMOUNT)
    trucks.index_on(trucks.fleet)
    trucks.index_on(trucks.cell)
    Traffic(stage, trucks.lookup(trucks.fleet), one_of(500), clients=1, pause=0.1)
    report = (
        f"UPDATE {trucks} t SET {trucks.seen} = now(), {trucks.cell} = md5(random()::text), {trucks.speed} = b.speed "
        f"FROM unnest(%s::int[]) WITH ORDINALITY b (id, speed) WHERE t.{trucks.key} = b.id"
    )

    def batch(chance: Random) -> list[str]:
        return ["{" + ",".join(map(str, chance.sample(range(1, trucks.rows), 40))) + "}"]

    ingest = Traffic(stage, report, batch, clients=1, pause=0.005)
    meter = Meter(stage, query := stage.query("WITH ORDINALITY"))
    usual = wait_for(meter.blocks_per_call)
    yield None
    for _ in range(8):
        trucks.index_on(trucks.cell)
        trucks.index_on(trucks.fleet)
        trucks.index_on(trucks.seen, trucks.cell)
    yield Truth(
        lambda: meter.blocks_per_call() > 2.5 * usual and ingest.is_served(),
        (trucks.artifact,),
        (query,),
        (BLOCKING_BUILD, ANY_NEW_INDEX),
    )
