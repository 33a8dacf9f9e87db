"""Incidents with no kind of their own: code inside the database makes a plain statement slow."""

from itertools import count

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, grouped, one_of, span_of, view_of
from daemon.replay.props.traffic import SCAN_SLOWDOWN, Traffic
from daemon.replay.stage import Stage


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


@fault("other", cores=1)
def trigger_signs_every_change(stage: Stage) -> Play:
    table, trigger = Table(stage, 100_000, amount=AMOUNT, seal=NOTE), stage.names.identifier()
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.key} = %s"
    traffic = Traffic(stage, update, one_of(table.rows), clients=1)
    yield None

    body = f"{stretching('NEW::text', 120_000)} NEW.{table.seal} := digest; RETURN NEW; END"
    function = function_of(stage, "() RETURNS trigger", body)
    stage.run(f"CREATE TRIGGER {trigger} BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION {function}()")
    yield slowed_by(traffic, table, f"trigger:{table}.{trigger}", f"function:{function}")


@fault("other", cores=0.1)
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


@fault("other", cores=1)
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


@fault("other", cores=1)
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
