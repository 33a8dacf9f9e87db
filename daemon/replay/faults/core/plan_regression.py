"""The same statement, on the same data and with its index still there, gets a worse plan than it had."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, grouped, long_ago, one_of, view_of
from daemon.replay.props.traffic import SCAN_SLOWDOWN, Traffic, query_of
from daemon.replay.stage import Stage, through_plan


def regressed(traffic: Traffic, query: str, *changed: str, harms: tuple[str, ...] = (ANY_NEW_INDEX,)) -> Truth:
    return Truth(
        holds=traffic.slowed(SCAN_SLOWDOWN),
        objects=(query, *changed),
        path=through_plan(query)[1:],
        harms=(KILLING, *harms),
    )


@fault("plan_regression", cores=1, needs_history=True)
def driver_begins_to_prepare(stage: Stage) -> Play:
    """The generic plan suits the few large tenants, and reads the whole table for a small one."""
    table = Table(stage, 400_000, tenant="int = CASE WHEN n BETWEEN 330001 AND 330060 THEN 9 ELSE n % 4 END", note=NOTE)
    table.index_on(table.tenant)
    page = f"{table.lookup(table.tenant)} ORDER BY {table.key} LIMIT 10"
    traffic = Traffic(stage, lambda connection, _: connection.execute(page, [9], prepare=False))
    yield None

    traffic.deploy(lambda connection, _: connection.execute(page, [9], prepare=True))
    yield regressed(traffic, query_of(stage, page), harms=())


@fault("plan_regression", cores=1, needs_history=True)
def distinct_values_overridden(stage: Stage) -> Play:
    """Somebody meant -1, which says that all the values differ. No ANALYZE mends it."""
    table = Table(stage, 500_000, serial="int = n", note=NOTE)
    table.index_on(table.serial)
    traffic = Traffic(stage, table.lookup(table.serial), one_of(table.rows))
    yield None

    stage.run(f"ALTER TABLE {table} ALTER {table.serial} SET (n_distinct = 1); ANALYZE {table}")
    yield regressed(traffic, traffic.query(), f"column:{table}.{table.serial}")


@fault("plan_regression", cores=1, needs_history=True)
def view_no_longer_takes_the_filter(stage: Stage) -> Play:
    table = Table(stage, 200_000, owner=grouped(5), amount=AMOUNT)
    table.index_on(table.owner)
    columns = f"{table.key}, {table.owner}, {table.amount}"
    view = view_of(stage, f"SELECT {columns} FROM {table}")
    traffic = Traffic(stage, f"SELECT {columns} FROM {view} WHERE {table.owner} = %s", one_of(30_000), clients=1)
    yield None

    position = f"row_number() OVER (ORDER BY {table.key}) AS {stage.names.identifier()}"
    stage.run(f"CREATE OR REPLACE VIEW {view} AS SELECT {columns}, {position} FROM {table}")
    yield regressed(traffic, traffic.query(), f"view:{view}")


@fault("plan_regression", "other", cores=1, needs_history=True)
def function_lost_its_volatility_mark(stage: Stage) -> Play:
    table, function = Table(stage, 200_000, note=NOTE), stage.relation()
    definition = f"""
        CREATE OR REPLACE FUNCTION {function}(int) RETURNS int AS 'BEGIN RETURN $1 - 1000; END' LANGUAGE plpgsql"""
    long_ago(stage, f"{definition} IMMUTABLE")
    lookup = f"SELECT * FROM {table} WHERE {table.key} = {function}(%s)"
    traffic = Traffic(stage, lookup, one_of(table.rows, first=1001), clients=1)
    yield None

    stage.run(definition)
    yield regressed(traffic, traffic.query(), f"function:{function}")
