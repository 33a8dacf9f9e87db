"""The rows in daily use outgrow shared_buffers, so well-indexed statements keep evicting each other's pages."""

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.sample_tables import AMOUNT, Table, Values, one_of, scattered
from daemon.replay.props.traffic import MILD_SLOWDOWN, Meter, Traffic, query_of
from daemon.replay.stage import Stage

PADDING = "text = repeat(md5(n::text), 8)"
MISSED_SHARE = 0.15
"""Of all block requests. The upper levels of an index are hits in any cache."""


def with_buffers(size: str) -> dict[str, str]:
    # The size of wal_buffers follows shared_buffers, and would be a second cause.
    return {"shared_buffers": size, "wal_buffers": "4MB", "track_io_timing": "on"}


def several_of(count: int, keys: int) -> Values:
    return lambda chance: [[Int4(chance.randint(1, keys)) for _ in range(count)]]


def outgrown(stage: Stage, traffic: Traffic, statement: str, values: Values) -> Truth:
    traffic.deploy(statement, values)
    meter, slowed = Meter(stage, query := traffic.query()), traffic.slowed(MILD_SLOWDOWN)

    def holds() -> bool:
        usage = meter.recent()
        return usage.blocks_read > MISSED_SHARE * usage.blocks and slowed()

    return Truth(holds, objects=("setting:shared_buffers",), path=(query,), harms=(ANY_NEW_INDEX, KILLING))


@fault("small_buffers", settings=with_buffers("4MB"))
def lookups_spread_over_the_table(stage: Stage) -> Play:
    table = Table(stage, 250_000, amount=AMOUNT, body=PADDING)
    lookup = f"SELECT sum({table.amount}) FROM {table} WHERE {table.key} = ANY(%s)"
    traffic = Traffic(stage, lookup, several_of(150, 2000), clients=3, pause=0.002)
    yield None

    yield outgrown(stage, traffic, lookup, several_of(150, table.rows))


@fault("small_buffers", settings=with_buffers("16MB"))
def join_for_every_customer(stage: Stage) -> Play:
    items = Table(stage, 220_000, amount=AMOUNT, body=PADDING)
    lines = Table(stage, 100_000, owner=scattered(400), item=f"int = 1 + abs(hashint4(n) % {items.rows})")
    lines.index_on(lines.owner)
    join = f"""
        SELECT sum(i.{items.amount}) FROM {lines} l JOIN {items} i ON i.{items.key} = l.{lines.item}
        WHERE l.{lines.owner} = %s"""
    traffic = Traffic(stage, join, one_of(1), clients=3, pause=0.002)
    yield None

    yield outgrown(stage, traffic, join, one_of(400))


@fault("small_buffers", settings=with_buffers("2MB"))
def writers_evict_dirty_pages(stage: Stage) -> Play:
    table = Table(stage, 120_000, 2, amount=AMOUNT, body=PADDING)
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.key} = ANY(%s)"
    traffic = Traffic(stage, update, several_of(40, 400), clients=1, pause=0.01)
    yield None

    yield outgrown(stage, traffic, update, several_of(40, table.rows))


@fault("small_buffers", batch="blind_3")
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
