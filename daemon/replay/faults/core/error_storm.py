"""After one change, the same statement fails many times a second."""

from psycopg import Error, errors

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.load import Load
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.stage import Stage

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


@fault("error_storm", "other", cores=0.3)
def sequence_left_behind_by_an_import(stage: Stage) -> Play:
    table, sequence, constraint = stage.relation(), stage.relation(), stage.names.identifier()
    key, amount = stage.columns(2)
    stage.run(f"""
        CREATE SEQUENCE {sequence};
        CREATE TABLE {table} (
            {key} bigint DEFAULT nextval('{sequence}') CONSTRAINT {constraint} PRIMARY KEY, {amount} int)""")
    insert = f"INSERT INTO {table} ({amount}) VALUES (%s)"
    writers = stage.load(insert, lambda chance: [chance.randrange(1000)], clients=CLIENTS, pause=0.05)
    yield None

    stage.run(f"INSERT INTO {table} SELECT generate_series(1, {stage.about(40_000)}), 0 ON CONFLICT DO NOTHING")
    named = f"constraint:{table}.{constraint}", f"index:{stage.schema}.{constraint}", f"table:{table}"
    yield _storm(stage, errors.UniqueViolation, writers, *named, f"sequence:{sequence}")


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
