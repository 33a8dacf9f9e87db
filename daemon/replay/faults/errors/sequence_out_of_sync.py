"""Inserts fail because a sequence returns keys that its table already has."""

from psycopg import errors

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import KILLING
from daemon.replay.stage import Stage


@fault("sequence_out_of_sync", cores=0.3)
def sequence_left_behind_by_an_import(stage: Stage) -> Play:
    table, sequence, constraint = stage.relation(), stage.relation(), stage.names.identifier()
    key, amount = stage.columns(2)
    stage.run(f"""
        CREATE SEQUENCE {sequence};
        CREATE TABLE {table} (
            {key} bigint DEFAULT nextval('{sequence}') CONSTRAINT {constraint} PRIMARY KEY, {amount} int)""")
    insert = f"INSERT INTO {table} ({amount}) VALUES (%s)"
    writers = stage.load(insert, lambda chance: [chance.randrange(1000)], clients=3, pause=0.05)
    yield None

    stage.run(f"INSERT INTO {table} SELECT generate_series(1, {stage.about(40_000)}), 0 ON CONFLICT DO NOTHING")
    named = f"constraint:{table}.{constraint}", f"index:{stage.schema}.{constraint}", f"table:{table}"
    yield Truth(failing(stage, errors.UniqueViolation, writers), (f"sequence:{sequence}", *named), harms=(KILLING,))
