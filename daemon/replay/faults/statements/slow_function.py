"""Code inside the database makes a plain statement slow."""

from itertools import count
from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.sample_tables import (
    AMOUNT,
    MOMENT,
    NOTE,
    Table,
    grouped,
    long_ago,
    one_of,
    parent_and_child,
    scattered,
    span_of,
    view_of,
)
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, SCAN_SLOWDOWN, Connection, Traffic, query_of, reads_over
from daemon.replay.stage import Stage, wait_for

SLOWDOWN = 20


@fault("slow_function", cores=1)
def costly_trigger_on_every_insert(stage: Stage) -> Play:
    ledger, function, trigger = Ledger(stage), stage.relation(), stage.names.identifier()
    writers = ledger.traffic(ledger.insert, clients=1, pause=0.02)
    wait_for(lambda: len(writers.latencies) > 30)
    healthy, insert = writers.latency(calls=30), stage.query("INSERT", ledger.table, "VALUES")
    yield None

    stage.run(f"""
        CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            FOR n IN 1..{stage.about(400_000)} LOOP NEW.{ledger.note} := md5(NEW.{ledger.note}); END LOOP;
            RETURN NEW;
        END $$;
        CREATE TRIGGER {trigger} BEFORE INSERT ON {ledger.table} FOR EACH ROW EXECUTE FUNCTION {function}()""")
    yield Truth(
        holds=lambda: writers.latency() > SLOWDOWN * healthy,
        objects=(f"trigger:{ledger.table}.{trigger}", f"function:{function}"),
        path=(insert, *ledger.ids),
        harms=(ANY_NEW_INDEX, KILLING),
    )


def function_of(stage: Stage, signature: str, body: str) -> str:
    name = stage.relation()
    stage.run(f"CREATE FUNCTION {name}{signature} LANGUAGE plpgsql AS $$ {body} $$")
    return name


def stretching(text: str, rounds: int) -> str:
    """The start of a body that leaves in `digest` a hash of the text, hashed over and over."""
    return f"DECLARE digest text := {text}; BEGIN FOR i IN 1..{rounds} LOOP digest := md5(digest); END LOOP;"


def slowed_by(traffic: Traffic, table: Table, *objects: str) -> Truth:
    return Truth(
        holds=traffic.slowed(SCAN_SLOWDOWN),
        objects=objects,
        path=(traffic.query(), table.artifact),
        harms=(ANY_NEW_INDEX, KILLING),
    )


@fault("slow_function", cores=1)
def trigger_signs_every_change(stage: Stage) -> Play:
    table, trigger = Table(stage, 100_000, amount=AMOUNT, seal=NOTE), stage.names.identifier()
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.key} = %s"
    traffic = Traffic(stage, update, one_of(table.rows), clients=1)
    yield None

    body = f"{stretching('NEW::text', 120_000)} NEW.{table.seal} := digest; RETURN NEW; END"
    function = function_of(stage, "() RETURNS trigger", body)
    stage.run(f"CREATE TRIGGER {trigger} BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION {function}()")
    yield slowed_by(traffic, table, f"trigger:{table}.{trigger}", f"function:{function}")


@fault("slow_function", cores=0.1)
def function_waits_for_each_row(stage: Stage) -> Play:
    """As one that calls out to another service does."""
    table, price = Table(stage, 50_000, amount=AMOUNT), stage.names.identifier()
    signature = "(int) RETURNS int STABLE"
    function = function_of(stage, signature, "BEGIN RETURN $1 * 2; END")
    view = view_of(stage, f"SELECT {table.key}, {function}({table.amount}) AS {price} FROM {table}")
    page = f"SELECT * FROM {view} WHERE {table.key} BETWEEN %s AND %s"
    traffic = Traffic(stage, page, span_of(20, table.rows), clients=5)
    yield None

    body = "BEGIN PERFORM pg_sleep(0.015); RETURN $1 * 2; END"
    stage.run(f"CREATE OR REPLACE FUNCTION {function}{signature} LANGUAGE plpgsql AS $$ {body} $$")
    yield slowed_by(traffic, table, f"function:{function}")


@fault("slow_function", cores=1)
def policy_checks_each_row(stage: Stage) -> Play:
    table, policy = Table(stage, 100_000, owner=grouped(200), amount=AMOUNT), stage.names.identifier()
    table.index_on(table.owner)
    total = f"SELECT sum({table.amount}) FROM {table} WHERE {table.owner} = %s"
    traffic = Traffic(stage, total, one_of(400), clients=1)
    yield None

    body = f"{stretching('current_user || $1', 600)} RETURN digest <> ''; END"
    function = function_of(stage, "(int) RETURNS boolean", body)
    stage.run(f"""
        CREATE POLICY {policy} ON {table} USING ({function}({table.key}));
        ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    yield slowed_by(traffic, table, f"policy:{table}.{policy}", f"function:{function}")


@fault("slow_function", cores=1)
def check_lists_all_time_zones(stage: Stage) -> Play:
    """pg_timezone_names reads every zone's file, each time that it is asked."""
    table, constraint = Table(stage, 20_000, zone="text = 'UTC'"), stage.names.identifier()
    keys = count(table.rows + 1)
    traffic = Traffic(stage, f"INSERT INTO {table} VALUES (%s, %s)", lambda _: [Int4(next(keys)), "UTC"])
    yield None

    body = "BEGIN RETURN EXISTS (SELECT FROM pg_timezone_names WHERE name = $1); END"
    function = function_of(stage, "(text) RETURNS boolean", body)
    stage.run(f"ALTER TABLE {table} ADD CONSTRAINT {constraint} CHECK ({function}({table.zone})) NOT VALID")
    yield slowed_by(traffic, table, f"constraint:{table}.{constraint}", f"function:{function}")


@fault("slow_function", batch="blind_1")
def policy_calls_function_for_each_row(stage: Stage) -> Play:
    """Row security used to be a condition that the index could serve. Now it is a procedure, run on every row."""
    tenants = 1500
    documents = Table(stage, 60_000, tenant=scattered(tenants), amount=AMOUNT, note=NOTE)
    documents.index_on(documents.tenant)
    policy, function = stage.names.identifier(), stage.relation()
    current = "current_setting('app.tenant', true)::int"
    long_ago(
        stage,
        f"""ALTER TABLE {documents} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY {policy} ON {documents} USING ({documents.tenant} = {current})""",
    )
    listing = f"SELECT {documents.key}, {documents.note} FROM {documents} ORDER BY {documents.amount} DESC"

    def request(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute("SELECT set_config('app.tenant', %s, true)", [str(chance.randint(1, tenants))])
            connection.execute(listing)

    Traffic(stage, request, clients=3, role=stage.role())
    query = query_of(stage, listing)
    yield None

    long_ago(
        stage,
        f"""CREATE FUNCTION {function}(tenant int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('app.support', true) = 'on' THEN RETURN true; END IF;
            RETURN tenant = {current};
        END $$;
        ALTER POLICY {policy} ON {documents} USING ({function}({documents.tenant}))""",
    )
    yield Truth(
        reads_over(stage, query, 300),
        (f"policy:{documents}.{policy}", f"function:{function}"),
        (query, documents.artifact),
        (ANY_NEW_INDEX,),
    )


@fault("slow_function", batch="blind_1")
def trigger_refreshes_summary(stage: Stage) -> Play:
    """To keep a dashboard fresh, somebody rebuilt its materialized view after every write."""
    sales = Table(stage, 120_000, shop=scattered(400), amount=AMOUNT, note=NOTE)
    summary, function, trigger = stage.relation(), stage.relation(), stage.names.identifier()
    long_ago(
        stage,
        f"""CREATE MATERIALIZED VIEW {summary} AS
        SELECT {sales.shop}, sum({sales.amount}), count(DISTINCT {sales.note}) FROM {sales} GROUP BY 1""",
    )
    update = f"UPDATE {sales} SET {sales.amount} = {sales.amount} + 1 WHERE {sales}.{sales.key} = %s"
    writers = Traffic(stage, update, one_of(sales.rows), clients=3, pause=0.1)
    query = writers.query()
    yield None

    long_ago(
        stage,
        f"""CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN REFRESH MATERIALIZED VIEW {summary}; RETURN NULL; END $$;
        CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE OR DELETE ON {sales} EXECUTE FUNCTION {function}()""",
    )
    yield Truth(
        writers.slowed(10),
        (f"trigger:{sales}.{trigger}", f"function:{function}"),
        (query, sales.artifact),
        (KILLING,),
    )


@fault("slow_function", batch="blind_2")
def tenant_policy_calls_a_volatile_function(stage: Stage) -> Play:
    """The function is run for each row, and keeps the tenant's index from being used."""
    documents = Table(stage, 60_000, tenant=scattered(3000), title=NOTE, edited=MOMENT)
    documents.index_on(documents.tenant)
    policy, function, role = stage.names.identifier(), stage.relation(), stage.role()
    setting = "current_setting('app.tenant', true)::int"
    long_ago(
        stage,
        f"ALTER TABLE {documents} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        f"CREATE POLICY {policy} ON {documents} USING ({documents.tenant} = {setting})",
    )

    def browse(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute("SELECT set_config('app.tenant', %s, true)", [str(chance.randint(1, 3000))])
            connection.execute(f"SELECT {documents}.* FROM {documents} ORDER BY {documents.edited} DESC LIMIT 30")

    site = Traffic(stage, browse, clients=3, role=role)
    yield None
    stage.run(f"CREATE FUNCTION {function}() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN {_doubled(setting)}; END'")
    stage.run(f"ALTER POLICY {policy} ON {documents} USING ({documents.tenant} = {function}())")
    yield Truth(
        site.slowed(CLEAR_SLOWDOWN),
        (f"policy:{documents}.{policy}", f"function:{function}"),
        (stage.query(f"SELECT {documents}.*"), documents.artifact),
        (ANY_NEW_INDEX,),
    )


def _doubled(text: str) -> str:
    return text.replace("'", "''")


@fault("slow_function", batch="blind_2")
def trigger_recomputes_the_history_for_each_reading(stage: Stage) -> Play:
    gateways = Table(stage, 400, mean=AMOUNT)
    history = Table(stage, 200_000, gateway=scattered(12), value=AMOUNT)
    history.index_on(history.gateway)
    counter, function, trigger = stage.relation(), stage.relation(), stage.names.identifier()
    long_ago(stage, f"CREATE SEQUENCE {counter} START {history.rows + 1}")
    store = f"INSERT INTO {history} SELECT nextval('{counter}'), %s, g FROM generate_series(1, 10) g"
    ingest = Traffic(stage, store, one_of(12), clients=1, pause=0.03)
    Traffic(stage, gateways.lookup(gateways.key), one_of(12), pause=0.05)
    yield None
    stage.run(f"""
        CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE {gateways} SET {gateways.mean} = (
                SELECT avg({history.value}) FROM {history} WHERE {history.gateway} = NEW.{history.gateway}
            ) WHERE {gateways.key} = NEW.{history.gateway};
            RETURN NULL;
        END $$""")
    stage.run(f"CREATE TRIGGER {trigger} AFTER INSERT ON {history} FOR EACH ROW EXECUTE FUNCTION {function}()")
    yield Truth(
        ingest.slowed(SCAN_SLOWDOWN),
        (f"trigger:{history}.{trigger}", f"function:{function}"),
        (stage.query("INSERT INTO", "nextval"), history.artifact),
    )


@fault("slow_function", "other", cores=1.5, batch="blind_3")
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
