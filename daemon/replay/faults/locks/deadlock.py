"""Transactions take the same locks in different orders, again and again."""

import random
import time
from collections.abc import Sequence
from random import Random
from typing import Any

import psycopg
from psycopg import errors
from psycopg.errors import DeadlockDetected
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import KILLING, changing
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table
from daemon.replay.props.traffic import Connection, Traffic, query_of
from daemon.replay.servers.load import Load
from daemon.replay.stage import Stage, wait_for

BETWEEN_STEPS_SECONDS = 0.12
"""Long enough that two clients nearly always overlap, even when one has just had to reconnect."""

Step = tuple[str, Sequence[object]]


def _repeat(stage: Stage, *steps: Step) -> Load:
    def transaction(connection: psycopg.Connection[Any], chance: random.Random) -> None:
        with connection.transaction():
            for statement, values in steps:
                connection.execute(statement, values)
                time.sleep(BETWEEN_STEPS_SECONDS * chance.uniform(0.5, 1.5))

    return stage.load(transaction, clients=1, pause=0.02)


def _deadlocking(stage: Stage, objects: tuple[str, ...], *loads: Load) -> Truth:
    holds = failing(stage, psycopg.errors.DeadlockDetected, *loads, times=2, within=8)
    return Truth(holds, objects, harms=(changing("deadlock_timeout"), KILLING))


@fault("deadlock", cores=0.1)
def transfers_in_both_directions(stage: Stage) -> Play:
    accounts = Ledger(stage)
    keys = stage.chance.sample(range(1, accounts.rows), 4)
    transfers = [[(accounts.update, [key]) for key in pair] for pair in (keys[:2], keys[2:])]
    outward = [_repeat(stage, *steps) for steps in transfers]
    yield None

    back = [_repeat(stage, *reversed(steps)) for steps in transfers]
    yield _deadlocking(stage, accounts.ids, *outward, *back)


@fault("deadlock", cores=0.1)
def two_tables_in_opposite_orders(stage: Stage) -> Play:
    orders, stock = Ledger(stage), Ledger(stage)
    steps = [(ledger.update, ledger.any_key(stage.chance)) for ledger in (orders, stock)]
    selling = _repeat(stage, *steps)
    yield None

    yield _deadlocking(stage, orders.ids + stock.ids, selling, _repeat(stage, *reversed(steps)))


@fault("deadlock", cores=0.1)
def parent_locked_after_its_child_is_added(stage: Stage) -> Play:
    """Both run the same code. The foreign key's check shares the parent row, which each then wants to itself."""
    parents, children, reference = Ledger(stage), stage.relation(), stage.names.identifier()
    stage.run(f"""
        CREATE TABLE {children} ({reference} bigint REFERENCES {parents.table}, {stage.names.identifier()} date);
        CREATE INDEX ON {children} ({reference})""")
    key = parents.any_key(stage.chance)
    steps = (f"INSERT INTO {children} VALUES (%s, current_date)", key), (f"{parents.read} FOR UPDATE", key)
    first = _repeat(stage, *steps)
    yield None

    yield _deadlocking(stage, parents.ids, first, _repeat(stage, *steps), _repeat(stage, *steps))


@fault("deadlock", cores=0.1)
def unsorted_batches_of_upserts(stage: Stage) -> Play:
    totals = Ledger(stage, partitions=4)
    upsert = f"""
        INSERT INTO {totals.table} ({totals.key}, {totals.amount}) SELECT unnest(%s::bigint[]), %s
        ON CONFLICT ({totals.key}) DO UPDATE SET {totals.amount} = excluded.{totals.amount}"""
    keys = stage.chance.sample(range(1, totals.rows), 30)
    batches = [(upsert, [keys[start::3], start]) for start in range(3)]
    importer = _repeat(stage, *batches)
    yield None

    yield _deadlocking(stage, totals.ids, importer, _repeat(stage, *reversed(batches)))


@fault("deadlock", cores=0.1)
def table_lock_taken_too_late(stage: Stage) -> Play:
    ledger = Ledger(stage)
    steps = (ledger.insert, [1]), (f"LOCK TABLE {ledger.table} IN SHARE ROW EXCLUSIVE MODE", ())
    first = _repeat(stage, *steps)
    yield None

    yield _deadlocking(stage, ledger.ids, first, _repeat(stage, *steps), _repeat(stage, *steps))


@fault("deadlock", batch="blind_1")
def upserts_in_arrival_order(stage: Stage) -> Play:
    """Consumers used to sort each batch of keys. A release applies them as they came off the queue."""
    in_use(stage)
    totals = Table(stage, 5000, amount=AMOUNT, at=MOMENT)
    upsert = f"""INSERT INTO {totals} AS t ({totals.key}, {totals.amount}, {totals.at}) VALUES (%s, %s, now())
        ON CONFLICT ({totals.key}) DO UPDATE
        SET {totals.amount} = t.{totals.amount} + EXCLUDED.{totals.amount}, {totals.at} = EXCLUDED.{totals.at}"""
    is_sorted = True

    def flush(connection: Connection, chance: Random) -> None:
        keys = chance.sample(range(1, 25), 6)
        with connection.transaction():
            for key in sorted(keys) if is_sorted else keys:
                connection.execute(upsert, [Int4(key), Int4(1)])
                time.sleep(0.003)

    consumers = stage.load(flush, clients=4, pause=0.3)
    wait_for(lambda: len(consumers.latencies) > 8)
    yield None

    is_sorted = False
    extra = stage.load(flush, clients=3, pause=0.02)
    yield Truth(
        failing(stage, DeadlockDetected, consumers, extra, times=2, within=10),
        (totals.artifact,),
        (query_of(stage, upsert),),
        (changing("deadlock_timeout"),),
    )


@fault("deadlock", batch="blind_2")
def legs_flushed_in_route_order(stage: Stage) -> Play:
    """Trucks run the line both ways, and each books its dock slots in the order that it drives."""
    docks = Table(stage, 300, booked=AMOUNT, label=NOTE)
    trips = Table(stage, 5000, state=AMOUNT)
    book = f"/* update Dock */ update {docks} set {docks.booked}={docks.booked}+1 where {docks.key}=%s"

    def plan(connection: Connection, chance: Random, *, is_return: bool = False) -> None:
        with connection.transaction():
            trip = Int4(chance.randint(1, trips.rows))
            connection.execute(f"update {trips} set {trips.state}=1 where {trips.key}=%s", [trip])
            for dock in sorted(chance.sample(range(1, 9), 3), reverse=is_return):
                connection.execute(book, [Int4(dock)])
                time.sleep(0.01)

    outbound = Traffic(stage, plan, clients=2, pause=0.08)
    yield None
    back = stage.load(lambda connection, chance: plan(connection, chance, is_return=True), clients=3, pause=0.02)
    yield Truth(
        failing(stage, errors.DeadlockDetected, outbound.load, back, times=2, within=8),
        (docks.artifact,),
        (stage.query(f"update {docks}"),),
        (changing("deadlock_timeout"),),
    )


@fault("deadlock", cores=0.3, batch="blind_3")
def batched_upserts_in_arrival_order(stage: Stage) -> Play:
    """One statement upserts a batch of stock levels. A release stopped sorting the batch."""
    stock = Table(stage, 3000, 2, amount=AMOUNT)
    upsert = (
        f"INSERT INTO {stock} SELECT item, %s FROM unnest(%s::int[]) item"
        f" ON CONFLICT ({stock.key}) DO UPDATE SET {stock.amount} = excluded.{stock.amount}"
    )

    def batch(chance: Random) -> list[int]:
        return chance.sample(range(1, stock.rows), 1500)

    traffic = Traffic(stage, upsert, lambda chance: [Int4(7), sorted(batch(chance))], clients=3, pause=0.05)
    deadlocks = failing(stage, errors.DeadlockDetected, traffic.load, times=2, within=6)
    yield None
    traffic.deploy(upsert, lambda chance: [Int4(7), batch(chance)])
    yield Truth(
        deadlocks,
        (stock.artifact, *(f"table:{partition}" for partition in stock.partitions)),
        (traffic.query(),),
        (changing("deadlock_timeout"), KILLING),
    )
