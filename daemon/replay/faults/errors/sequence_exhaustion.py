"""Generated numbers are about to outgrow their sequence or a column that stores them, or have done so."""

from collections.abc import Callable

import psycopg
from psycopg import errors
from psycopg.errors import NumericValueOutOfRange

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import long_ago
from daemon.replay.props.traffic import Traffic
from daemon.replay.stage import Stage, wait_for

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


@fault("sequence_exhaustion", batch="blind_1")
def reference_missed_by_bigint_migration(stage: Stage) -> Play:
    """The key and its sequence were widened in good time. One column that refers to them was not."""
    in_use(stage)
    builds, steps, sequence = stage.relation(), stage.relation(), stage.relation()
    key, note, step, build = stage.columns(4)
    long_ago(
        stage,
        f"""CREATE SEQUENCE {sequence} AS bigint START 2147000000;
        CREATE TABLE {builds} ({key} bigint PRIMARY KEY DEFAULT nextval('{sequence}'), {note} text);
        ALTER SEQUENCE {sequence} OWNED BY {builds}.{key};
        CREATE TABLE {steps} ({step} bigserial PRIMARY KEY, {build} integer NOT NULL REFERENCES {builds});
        CREATE INDEX ON {steps} ({build});
        INSERT INTO {builds} ({note}) SELECT md5(n::text) FROM generate_series(1, {stage.about(5000)}) n;
        INSERT INTO {steps} ({build}) SELECT {key} FROM {builds}""",
        f"ANALYZE {builds}, {steps}",
    )
    create = f"""WITH created AS (INSERT INTO {builds} ({note}) VALUES (%s) RETURNING {key})
        INSERT INTO {steps} ({build}) SELECT {key} FROM created"""
    runners = stage.load(create, lambda chance: [f"{chance.getrandbits(64):x}"], clients=3, pause=0.05)
    wait_for(lambda: len(runners.latencies) > 10)
    yield None

    long_ago(stage, f"SELECT setval('{sequence}', {2**31 - 20})")
    yield Truth(
        failing(stage, NumericValueOutOfRange, runners),
        (f"column:{steps}.{build}",),
        (f"sequence:{sequence}",),
        (),
    )


@fault("sequence_exhaustion", batch="blind_2")
def widened_key_outgrows_its_reference(stage: Stage) -> Play:
    """The key and its sequence became bigint in time. The column that refers to them was forgotten."""
    scans, photos, sequence = stage.relation(), stage.relation(), stage.relation()
    key, code, scan, address = stage.columns(4)
    long_ago(
        stage,
        f"CREATE SEQUENCE {sequence} START 900000000",
        f"CREATE TABLE {scans} ({key} bigint PRIMARY KEY DEFAULT nextval('{sequence}'), {code} text)",
        f"ALTER SEQUENCE {sequence} OWNED BY {scans}.{key}",
        f"CREATE TABLE {photos} ({scan} int PRIMARY KEY REFERENCES {scans}, {address} text)",
    )
    record = (
        f"WITH new AS (INSERT INTO {scans} ({code}) VALUES (%s) RETURNING {key}) "
        f"INSERT INTO {photos} SELECT {key}, md5({key}::text) FROM new"
    )
    drivers = Traffic(stage, record, lambda chance: [f"P{chance.getrandbits(30)}"], clients=3, pause=0.04)
    yield None
    stage.admin(f"SELECT setval('{sequence}', {2**31 - 40})")
    yield Truth(
        failing(stage, errors.NumericValueOutOfRange, drivers.load),
        (f"column:{photos}.{scan}", f"sequence:{sequence}"),
    )


@fault("sequence_exhaustion", cores=0.2, batch="blind_3")
def ignored_conflicts_burn_a_small_key(stage: Stage) -> Play:
    """A lookup table of a few dozen rows takes a number for every insert that it ignores."""
    labels, sequence, (key, label) = stage.relation(), stage.relation(), stage.columns(2)
    identity = f"smallint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME {sequence})"
    long_ago(stage, f"CREATE TABLE {labels} ({key} {identity} PRIMARY KEY, {label} text UNIQUE)")
    ensure = f"INSERT INTO {labels} ({label}) VALUES (%s) ON CONFLICT ({label}) DO NOTHING"
    traffic = Traffic(stage, ensure, lambda chance: [f"os-{chance.randrange(40)}"], pause=0.05)
    refused = failing(stage, errors.SequenceGeneratorLimitExceeded, traffic.load)
    yield None
    long_ago(stage, f"SELECT setval('{sequence}', 32750)")
    yield Truth(refused, (f"sequence:{sequence}", f"column:{labels}.{key}"))
