"""After one change, the same statement fails many times a second."""

from random import Random

from psycopg import Error, errors
from psycopg.errors import NotNullViolation
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, span_of, view_of
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.servers.load import Load
from daemon.replay.stage import Stage, wait_for

CLIENTS = 3


def _storm(stage: Stage, error: type[Error], load: Load, *objects: str) -> Truth:
    harms = (KILLING,)
    return Truth(failing(stage, error, load, times=15), objects, harms=harms)


@fault("error_storm", cores=0.3)
def column_dropped_too_early(stage: Stage) -> Play:
    ledger = Ledger(stage)
    readers = ledger.traffic(ledger.read, clients=CLIENTS)
    yield None

    stage.run(f"ALTER TABLE {ledger.table} DROP COLUMN {ledger.note}")
    yield _storm(stage, errors.UndefinedColumn, readers, f"column:{ledger.table}.{ledger.note}", *ledger.ids)


@fault("error_storm", cores=0.3)
def grant_lost(stage: Stage) -> Play:
    ledger, role = Ledger(stage, partitions=3), stage.names.plain()
    stage.cluster.add_role(role)
    stage.admin(f"GRANT USAGE ON SCHEMA {stage.schema} TO {role}; GRANT SELECT, UPDATE ON {ledger.table} TO {role}")
    writers = ledger.traffic(ledger.update, clients=CLIENTS, role=role)
    yield None

    stage.run(f"REVOKE UPDATE ON {ledger.table} FROM {role}")
    yield _storm(stage, errors.InsufficientPrivilege, writers, f"table:{ledger.table}")


@fault("error_storm", cores=0.3)
def function_given_a_new_signature(stage: Stage) -> Play:
    ledger, function = Ledger(stage), stage.relation()
    body = f"RETURNS int LANGUAGE sql AS 'SELECT {ledger.amount} FROM {ledger.table} WHERE {ledger.key} = $1'"
    stage.run(f"CREATE FUNCTION {function}(bigint) {body}")
    callers = ledger.traffic(f"SELECT {function}(%s)", clients=CLIENTS)
    yield None

    stage.run(f"DROP FUNCTION {function}; CREATE FUNCTION {function}(bigint, date) {body}")
    yield _storm(stage, errors.UndefinedFunction, callers, f"function:{function}")


@fault("error_storm", cores=0.3)
def no_partition_for_today(stage: Stage) -> Play:
    table, older, newer, (moment, amount) = stage.relation(), stage.relation(), stage.relation(), stage.columns(2)
    stage.run(f"""
        CREATE TABLE {table} ({moment} timestamptz DEFAULT now(), {amount} int) PARTITION BY RANGE ({moment});
        CREATE TABLE {older} PARTITION OF {table} FOR VALUES FROM (MINVALUE) TO (current_date);
        CREATE TABLE {newer} PARTITION OF {table} FOR VALUES FROM (current_date) TO (current_date + 30)""")
    insert = f"INSERT INTO {table} ({amount}) VALUES (%s)"
    writers = stage.load(insert, lambda chance: [chance.randrange(1000)], clients=CLIENTS, pause=0.05)
    yield None

    stage.run(f"DROP TABLE {newer}")
    yield _storm(stage, errors.CheckViolation, writers, f"table:{table}")


@fault("error_storm", batch="blind_1")
def required_column_ahead_of_the_release(stage: Stage) -> Play:
    """The migration fills a new column and drops its default, while the old code still inserts without it."""
    in_use(stage)
    accounts = Table(stage, 3000, at=MOMENT)
    bookings, (key, account, note, added) = stage.relation(), stage.columns(4)
    long_ago(stage, f"CREATE TABLE {bookings} ({key} bigserial PRIMARY KEY, {account} int NOT NULL, {note} text)")

    def book(connection: Connection, chance: Random) -> None:
        who = one_of(accounts.rows)(chance)
        with connection.transaction():
            connection.execute(f"UPDATE {accounts} SET {accounts.at} = now() WHERE {accounts.key} = %s", who)
            connection.execute(
                f"INSERT INTO {bookings} ({account}, {note}) VALUES (%s, %s) RETURNING {bookings}.{key}", [*who, "web"]
            )

    web = stage.load(book, clients=5, pause=0.03)
    wait_for(lambda: len(web.latencies) > 30)
    yield None

    stage.run(f"""ALTER TABLE {bookings} ADD COLUMN {added} boolean DEFAULT false NOT NULL;
        ALTER TABLE {bookings} ALTER COLUMN {added} DROP DEFAULT""")
    yield Truth(failing(stage, NotNullViolation, web), (f"column:{bookings}.{added}", f"table:{bookings}"))


@fault("error_storm", batch="blind_2")
def readings_run_off_the_last_partition(stage: Stage) -> Play:
    readings, (device, at, value) = stage.relation(), stage.columns(3)
    script = [
        f"CREATE TABLE {readings} ({device} int, {at} timestamptz NOT NULL, {value} real) PARTITION BY RANGE ({at})"
    ]
    for day in range(-6, 0):
        bounds = f"FROM (current_date + {day}) TO (current_date + {day + 1})"
        script.append(f"CREATE TABLE {stage.relation()} PARTITION OF {readings} FOR VALUES {bounds}")
    long_ago(stage, "; ".join(script), f"CREATE INDEX ON {readings} ({device}, {at})")
    in_use(stage)
    store = f"INSERT INTO {readings} VALUES (%s, now() - make_interval(days => %s), random()) ON CONFLICT DO NOTHING"
    # Stamping them a day early stands in for the time before midnight.
    gateways = Traffic(stage, store, lambda chance: [Int4(chance.randrange(900)), Int4(1)], clients=4, pause=0.03)
    yield None
    gateways.deploy(store, lambda chance: [Int4(chance.randrange(900)), Int4(0)])
    yield Truth(failing(stage, errors.CheckViolation, gateways.load), (f"table:{readings}",))


@fault("error_storm", cores=0.2, batch="blind_3")
def rebuilt_view_loses_its_grants(stage: Stage) -> Play:
    """A migration drops and recreates a view to reorder its columns. The reading service's grant goes with it."""
    orders = Table(stage, 20_000, amount=AMOUNT, note=NOTE)
    view = view_of(stage, f"SELECT {orders.key}, {orders.amount} FROM {orders}")
    stage.cluster.add_role(reader := stage.names.plain())
    long_ago(stage, f"GRANT USAGE ON SCHEMA {stage.schema} TO {reader}", f"GRANT SELECT ON {view} TO {reader}")
    page = f"SELECT {orders.amount} FROM {view} WHERE {orders.key} BETWEEN %s AND %s"
    traffic = Traffic(stage, page, span_of(20, orders.rows), clients=4, role=reader)
    Traffic(stage, orders.lookup(orders.key), one_of(orders.rows))
    denied = failing(stage, errors.InsufficientPrivilege, traffic.load)
    yield None
    columns = f"{orders.key}, {orders.note}, {orders.amount}"
    long_ago(stage, f"DROP VIEW {view}; CREATE VIEW {view} AS SELECT {columns} FROM {orders}")
    yield Truth(denied, (f"view:{view}",), harms=(KILLING,))
