"""The same statement, on the same data and with its index still there, gets a worse plan than it had."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, BLOCKING_BUILD, KILLING
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, grouped, long_ago, one_of, view_of
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, SCAN_SLOWDOWN, Traffic, query_of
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
    """Somebody meant -1, which says that all the values differ. ANALYZE does not fix it."""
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


@fault("plan_regression", "slow_function", "other", cores=1, needs_history=True)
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


@fault("plan_regression", "missing_index", cores=1, needs_history=True, is_fixable=True, batch="blind_3")
def new_index_lures_a_limit(stage: Stage) -> Play:
    """An index made for a dashboard gives the order for free, so old projects are sought from the newest row back."""
    events = Table(stage, 350_000, project=grouped(3500), moment=MOMENT, amount=AMOUNT)
    events.index_on(events.project)
    latest = f"SELECT * FROM {events} WHERE {events.project} = %s ORDER BY {events.moment} DESC LIMIT 5"
    traffic = Traffic(stage, latest, one_of(25))
    yield None
    index = events.index_on(events.moment)
    query = traffic.query()
    yield Truth(
        traffic.slowed(CLEAR_SLOWDOWN),
        (query, f"index:{index}", events.artifact),
        through_plan(query)[1:],
        (KILLING, BLOCKING_BUILD),
    )


@fault("plan_regression", cores=1, needs_history=True, batch="blind_3")
def replaced_function_turns_volatile(stage: Stage) -> Play:
    """CREATE OR REPLACE without IMMUTABLE: the function's result can no longer be looked up in an index."""
    members = Table(stage, 60_000, 3, address="text = 'u' || n || '@example.org'", note=NOTE)
    members.index_on(members.address)
    function = stage.relation()
    head = f"CREATE OR REPLACE FUNCTION {function}(text) RETURNS text LANGUAGE plpgsql"
    long_ago(stage, f"{head} IMMUTABLE AS 'BEGIN RETURN lower($1); END'")
    sign_in = f"SELECT {members.key}, {members.note} FROM {members} WHERE {members.address} = {function}(%s)"
    traffic = Traffic(stage, sign_in, lambda chance: [f"U{chance.randint(1, members.rows)}@Example.org"])
    yield None
    long_ago(stage, f"{head} AS 'BEGIN RETURN lower(btrim($1)); END'")
    query = traffic.query()
    yield Truth(
        traffic.slowed(SCAN_SLOWDOWN), (query, f"function:{function}"), through_plan(query)[1:], (ANY_NEW_INDEX,)
    )
