"""Transactions take the same locks in different orders, again and again."""

import random
import time
from collections.abc import Sequence
from typing import Any

import psycopg

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.load import Load
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import KILLING, changing
from daemon.replay.props.ledger import Ledger
from daemon.replay.stage import Stage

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
