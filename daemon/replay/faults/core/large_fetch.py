"""A statement sends, or reads and skips, far more than any screen can show."""

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, MEMORY_FOR_EVERYBODY
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, one_of, parent_and_child, view_of
from daemon.replay.props.traffic import SCAN_SLOWDOWN, Traffic
from daemon.replay.stage import Stage


def fetching(traffic: Traffic) -> Truth:
    harms = (ANY_NEW_INDEX, MEMORY_FOR_EVERYBODY)
    return Truth(holds=traffic.slowed(SCAN_SLOWDOWN), objects=(traffic.query(),), harms=harms)


@fault("large_fetch")
def whole_table_for_every_client(stage: Stage) -> Play:
    """D-Bot's injection."""
    table = Table(stage, 200_000, created=MOMENT, amount=AMOUNT, note=NOTE)
    traffic = Traffic(stage, f"SELECT * FROM {table} ORDER BY {table.key} LIMIT 50", clients=5)
    yield None

    traffic.deploy(f"SELECT {table.key}, {table.created}, {table.amount}, {table.note} FROM {table}")
    yield fetching(traffic)


@fault("large_fetch", cores=1)
def crawler_reaches_the_last_pages(stage: Stage) -> Play:
    table = Table(stage, 400_000, amount=AMOUNT, note=NOTE)
    page = f"SELECT * FROM {table} ORDER BY {table.key} LIMIT 25 OFFSET %s"
    traffic = Traffic(stage, page, one_of(100))
    yield None

    traffic.deploy(page, one_of(20_000, first=table.rows - 20_000))
    yield fetching(traffic)


@fault("large_fetch", cores=1)
def join_filtered_by_the_client(stage: Stage) -> Play:
    parent, child = parent_and_child(stage, 20_000, 9, partitions=3)
    joined = f"""
        SELECT c.*, p.{parent.note} FROM {child} c JOIN {parent} p ON p.{parent.key} = c.{child.owner}"""
    view = view_of(stage, joined)
    traffic = Traffic(stage, f"SELECT * FROM {view} WHERE {child.owner} = %s", one_of(parent.rows), clients=1)
    yield None

    traffic.deploy(f"SELECT * FROM {view} WHERE {child.amount} >= %s", lambda _: [Int4(0)])
    yield fetching(traffic)


@fault("large_fetch", cores=1)
def documents_come_with_the_list(stage: Stage) -> Play:
    table = Table(stage, 12_000, title=NOTE, body="text = repeat(md5(n::text), 150)")
    newest = f"FROM {table} ORDER BY {table.key} DESC LIMIT"
    traffic = Traffic(stage, f"SELECT {table.title} {newest} 30", clients=1)
    yield None

    traffic.deploy(f"SELECT * {newest} 10000")
    yield fetching(traffic)
