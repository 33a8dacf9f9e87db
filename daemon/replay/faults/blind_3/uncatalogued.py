"""Incidents that fit no kind, each with one guilty object."""

from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, BLOCKING_BUILD, KILLING, changing
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, long_ago, one_of, parent_and_child
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Connection, Meter, Traffic
from daemon.replay.stage import Stage


@fault("other", cores=0.7)
def hash_index_on_one_common_value(stage: Stage) -> Play:
    """Nearly every row has the same state, so each insert walks one bucket's whole chain of overflow pages."""
    messages = Table(stage, 35_000, state="text = CASE WHEN n % 500 = 0 THEN 'held' ELSE 'sent' END", amount=AMOUNT)
    sequence = stage.relation()
    long_ago(stage, f"CREATE SEQUENCE {sequence} START {messages.rows + 1}")
    insert = f"INSERT INTO {messages} SELECT nextval('{sequence}'), 'sent', n FROM generate_series(1, %s) n"
    traffic = Traffic(stage, insert, lambda _: [Int4(100)], pause=0.05)
    yield None
    index = stage.names.identifier()
    long_ago(stage, f"CREATE INDEX {index} ON {messages} USING hash ({messages.state})")
    query = traffic.query()
    meter, is_slow = Meter(stage, query), traffic.slowed(2)
    yield Truth(
        lambda: meter.blocks_per_call() > 5000 and is_slow(),
        (f"index:{stage.schema}.{index}",),
        (query, messages.artifact),
        (BLOCKING_BUILD,),
    )


@fault("other", cores=1)
def documents_grown_to_megabytes(stage: Stage) -> Play:
    """Each workflow keeps its steps in one JSON value. A few never end, and every new step rewrites all the others."""
    runs = Table(stage, 3000, steps="jsonb = '[]'", amount=AMOUNT)
    append = f"UPDATE {runs} SET {runs.steps} = {runs.steps} || jsonb_build_object('at', now()) WHERE {runs.key} = %s"
    traffic = Traffic(stage, append, one_of(24), clients=1, pause=0.1)
    Traffic(stage, f"SELECT {runs.amount} FROM {runs} WHERE {runs.key} = %s", one_of(runs.rows))
    yield None
    steps = "SELECT jsonb_agg(jsonb_build_object('at', now(), 'trace', md5(n::text))) FROM generate_series(1, 20000) n"
    long_ago(stage, f"UPDATE {runs} SET {runs.steps} = ({steps}) WHERE {runs.key} <= 24", f"ANALYZE {runs}")
    query = traffic.query()
    yield Truth(
        traffic.slowed(4 * CLEAR_SLOWDOWN),
        (f"column:{runs}.{runs.steps}", query, runs.artifact),
        harms=(ANY_NEW_INDEX,),
    )


@fault("other", settings={"log_connections": "on"})
def service_connects_for_every_request(stage: Stage) -> Play:
    """A service lost its pool. It holds few connections, but pays for a new backend and a handshake each time."""
    profiles = Table(stage, 20_000, note=NOTE)
    role, application = stage.role(), stage.names.plain()
    lookup, keys = profiles.lookup(profiles.key), one_of(profiles.rows)

    def unpooled(_: Connection, chance: Random) -> None:
        with stage.cluster.connect(stage.database, role, application_name=application) as connection:
            connection.execute(lookup, keys(chance))

    pooled = stage.load(lookup, keys, clients=4, role=role, application=application)
    Traffic(stage, f"SELECT {profiles.note} FROM {profiles} WHERE {profiles.key} = %s", keys)
    yield None
    pooled.stop()
    usual = pooled.latency(50)
    requests = stage.load(unpooled, clients=4, role=role, application=application)
    yield Truth(
        lambda: requests.latency() > CLEAR_SLOWDOWN * usual > 0,
        (f"client:{application}",),
        harms=(changing("max_connections"), KILLING),
    )


@fault("other", cores=1.5)
def function_makes_a_table_each_call(stage: Stage) -> Play:
    """A function ported from another engine stages ten rows in a temporary table, and churns the system catalogs."""
    customers, orders = parent_and_child(stage, 4000, 10)
    function, scratch = stage.relation(), stage.names.identifier()
    head = f"CREATE OR REPLACE FUNCTION {function}(int) RETURNS bigint LANGUAGE plpgsql AS"
    owned = f"{orders} WHERE {orders.owner} = $1"
    long_ago(stage, f"{head} $$BEGIN RETURN (SELECT sum({orders.amount}) FROM {owned}); END$$")
    traffic = Traffic(stage, f"SELECT {function}(%s)", one_of(customers.rows), clients=4, pause=0.005)
    yield None
    body = f"""
        CREATE TEMP TABLE {scratch} (LIKE {orders} INCLUDING ALL) ON COMMIT DROP;
        INSERT INTO {scratch} SELECT * FROM {owned};
        RETURN (SELECT sum({orders.amount}) FROM {scratch});"""
    long_ago(stage, f"{head} $$BEGIN {body} END$$")
    yield Truth(traffic.slowed(CLEAR_SLOWDOWN), (f"function:{function}", traffic.query()), harms=(ANY_NEW_INDEX,))
