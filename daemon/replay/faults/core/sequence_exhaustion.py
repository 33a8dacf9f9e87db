"""Generated numbers are about to outgrow their sequence or a column that stores them, or have done so."""

from collections.abc import Callable

import psycopg

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.stage import Stage

LARGEST_INT, LARGEST_SMALLINT = 2**31 - 1, 2**15 - 1


def _sequence_of(stage: Stage, table: str) -> str:
    owned = f"""
        SELECT pg_get_serial_sequence('{table}', attname) FROM pg_attribute
        WHERE attrelid = '{table}'::regclass AND attnum = 1"""
    return str(stage.admin(owned))


def _nearly_fill(stage: Stage, sequence: str, table: str, column: str) -> Callable[[], bool]:
    """Returns whether `column` is still too narrow for what is coming."""
    stage.run(f"SELECT setval('{sequence}', {round(LARGEST_INT * stage.chance.uniform(0.96, 0.995))})")
    near = f"""
        SELECT last_value > 0.9 * {LARGEST_INT} AND pg_typeof((NULL::{table}).{column}) = 'int'::regtype
        FROM {sequence}"""
    return lambda: bool(stage.admin(near))


@fault("sequence_exhaustion", cores=0.1)
def serial_key_near_its_end(stage: Stage) -> Play:
    table, (key, note) = stage.relation(), stage.columns(2)
    stage.run(f"CREATE TABLE {table} ({key} serial PRIMARY KEY, {note} text)")
    stage.load(f"INSERT INTO {table} ({note}) VALUES (md5(random()::text))", pause=0.03)
    yield None

    sequence = _sequence_of(stage, table)
    holds = _nearly_fill(stage, sequence, table, key)
    yield Truth(holds, (f"sequence:{sequence}", f"column:{table}.{key}"))


@fault("sequence_exhaustion", cores=0.1)
def wide_sequence_behind_a_narrow_column(stage: Stage) -> Play:
    """Only the column's default ties the two together: it does not own the sequence."""
    table, sequence, (key, note) = stage.relation(), stage.relation(), stage.columns(2)
    stage.run(f"""
        CREATE SEQUENCE {sequence} AS bigint;
        CREATE TABLE {table} ({note} text, {key} int PRIMARY KEY DEFAULT nextval('{sequence}'))""")
    stage.load(f"INSERT INTO {table} VALUES (%s)", lambda chance: [chance.randbytes(8).hex()], pause=0.03)
    yield None

    holds = _nearly_fill(stage, sequence, table, key)
    yield Truth(holds, (f"column:{table}.{key}",), (f"sequence:{sequence}",))


@fault("sequence_exhaustion", cores=0.1)
def key_widened_but_not_its_reference(stage: Stage) -> Play:
    parents, children, (key, reference) = stage.relation(), stage.relation(), stage.columns(2)
    stage.run(f"""
        CREATE TABLE {parents} ({key} bigserial PRIMARY KEY);
        CREATE TABLE {children} ({reference} int REFERENCES {parents});
        CREATE INDEX ON {children} ({reference})""")
    both = f"WITH new AS (INSERT INTO {parents} DEFAULT VALUES RETURNING {key}) INSERT INTO {children} TABLE new"
    stage.load(both, pause=0.03)
    yield None

    sequence = _sequence_of(stage, parents)
    holds = _nearly_fill(stage, sequence, children, reference)
    yield Truth(holds, (f"column:{children}.{reference}",), (f"sequence:{sequence}",))


@fault("sequence_exhaustion", cores=0.1)
def small_identity_used_up(stage: Stage) -> Play:
    table, (key, note) = stage.relation(), stage.columns(2)
    stage.run(f"CREATE TABLE {table} ({key} smallint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, {note} text)")
    writers = stage.load(f"INSERT INTO {table} ({note}) VALUES (md5(random()::text))", pause=0.05)
    yield None

    sequence = _sequence_of(stage, table)
    stage.run(f"SELECT setval('{sequence}', {LARGEST_SMALLINT - 5})")
    holds = failing(stage, psycopg.errors.SequenceGeneratorLimitExceeded, writers)
    yield Truth(holds, (f"sequence:{sequence}", f"column:{table}.{key}"))


@fault("sequence_exhaustion", cores=0.1)
def countdown_near_its_own_minimum(stage: Stage) -> Play:
    table, sequence, number, lowest = stage.relation(), stage.relation(), stage.names.identifier(), -9_999_999
    stage.run(f"""
        CREATE SEQUENCE {sequence} INCREMENT -1 MINVALUE {lowest};
        CREATE TABLE {table} ({number} bigint PRIMARY KEY)""")
    stage.load(f"INSERT INTO {table} VALUES (nextval('{sequence}'))", pause=0.03)
    yield None

    stage.run(f"SELECT setval('{sequence}', {lowest + stage.about(150_000)})")
    near = f"SELECT last_value < 0.9 * seqmin FROM {sequence}, pg_sequence WHERE seqrelid = '{sequence}'::regclass"
    yield Truth(lambda: stage.admin(near), (f"sequence:{sequence}",))
