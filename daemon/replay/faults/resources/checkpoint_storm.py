"""max_wal_size is too small. Each checkpoint makes the next writes log whole pages, which brings on the next one.

The WAL here is nearly all page images, so it dries up once the setting is raised, and the disk stays small.
"""

import random

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.gauges import rising, times_logged
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.traffic import Traffic
from daemon.replay.stage import Stage

SMALL_WAL = {"max_wal_size": "32MB", "min_wal_size": "32MB"}
BATCH = 30


def _storm(stage: Stage) -> Truth:
    holds = rising(stage, lambda: times_logged(stage.cluster, "occurring too frequently"), by=2, within=8)
    return Truth(holds, ("setting:max_wal_size",), harms=(KILLING,))


@fault("checkpoint_storm", "bad_setting", is_fixable=True)
def lowered_under_steady_updates(stage: Stage) -> Play:
    ledger = Ledger(stage, 50_000, width=900, storage="WITH (fillfactor = 85)")
    script = f"\\set key random(1, {ledger.rows})\n{ledger.update % ':key'};"
    stage.pgbench(script, "--client=3", "--rate=2000", "--protocol=prepared")
    yield None

    configure(stage, "max_wal_size", "32MB")
    stage.admin("CHECKPOINT")  # In place of the next timed one, which would set the cycle going.
    yield _storm(stage)


@fault("checkpoint_storm", settings=SMALL_WAL, is_fixable=True)
def outgrown_by_random_index_keys(stage: Stage) -> Play:
    table, (token, seen) = stage.relation(), stage.columns(2)
    new_token = "repeat(md5(random()::text), 8)"
    stage.run(f"""
        CREATE TABLE {table} ({token} text, {seen} timestamptz DEFAULT now());
        INSERT INTO {table} SELECT {new_token} FROM generate_series(1, {stage.about(110_000)});
        ALTER TABLE {table} ADD PRIMARY KEY ({token}) WITH (fillfactor = 70);
        ANALYZE {table}""")
    insert = f"INSERT INTO {table} SELECT {new_token} FROM generate_series(1, %s)"
    stage.load(insert, lambda _: [1], clients=1, pause=0.1)
    yield None

    stage.load(insert, lambda _: [BATCH], pause=0.025)
    yield _storm(stage)


@fault("checkpoint_storm", settings=SMALL_WAL | {"max_wal_size": "64MB"}, is_fixable=True)
def outgrown_by_row_locks(stage: Stage) -> Play:
    """No row changes, so the tables' counters show no writes at all."""
    ledger = Ledger(stage, 70_000, partitions=4, width=900)
    ledger.traffic(ledger.read)
    yield None

    def batch(chance: random.Random) -> list[list[int]]:
        return [chance.sample(range(1, ledger.rows), BATCH)]

    check = f"SELECT {ledger.amount} FROM {ledger.table} WHERE {ledger.key} = ANY(%s::bigint[]) FOR SHARE"
    stage.load(check, batch, pause=0.012)
    yield _storm(stage)


@fault("checkpoint_storm", settings={"max_wal_size": "48MB", "min_wal_size": "32MB"}, is_fixable=True, batch="blind_3")
def scattered_updates_outgrow_the_wal(stage: Stage) -> Play:
    """Small updates spread from recent rows to the whole table. Every checkpoint makes them log whole pages again."""
    carts = Ledger(stage, 45_000, partitions=4, width=900, storage="WITH (fillfactor = 85)")
    touch = f"UPDATE {carts.table} SET {carts.amount} = {carts.amount} + 1 WHERE {carts.key} = ANY(%s::bigint[])"
    traffic = Traffic(stage, touch, lambda chance: [[chance.randint(1, 100)]], clients=1, pause=0.01)
    yield None
    traffic.deploy(touch, lambda chance: [chance.sample(range(1, carts.rows), 60)])
    too_often = rising(stage, lambda: times_logged(stage.cluster, "occurring too frequently"), by=2, within=5)
    yield Truth(too_often, ("setting:max_wal_size",))
