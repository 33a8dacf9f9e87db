"""Healthy servers that look as if they had a storm of errors or an exhausted sequence."""

from daemon.replay.fault import HEALTHY, Play, Truth, fault
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import long_ago, one_of
from daemon.replay.props.traffic import Traffic
from daemon.replay.stage import Stage


@fault(HEALTHY)
def a_rare_duplicate_among_many_writes(stage: Stage) -> Play:
    ledger = in_use(stage)
    ledger.traffic(ledger.update, pause=0.01)
    yield None

    retries = ledger.traffic(f"INSERT INTO {ledger.table} ({ledger.key}) VALUES (%s)", clients=1, pause=3)
    yield Truth(lambda: bool(retries.errors))


@fault(HEALTHY)
def large_numbers_with_room_to_spare(stage: Stage) -> Play:
    """One sequence is past the end of an int but feeds a bigint. The other is near its end, and cycles by design."""
    table, wide, cycling, (key, bucket) = stage.relation(), stage.relation(), stage.relation(), stage.columns(2)
    stage.run(f"""
        CREATE SEQUENCE {wide} START {stage.about(2_600_000_000)};
        CREATE SEQUENCE {cycling} AS int MAXVALUE 999999 START 985000 CYCLE;
        CREATE TABLE {table} (
            {key} bigint PRIMARY KEY DEFAULT nextval('{wide}'), {bucket} int DEFAULT nextval('{cycling}'))""")
    yield None

    writers = stage.load(f"INSERT INTO {table} DEFAULT VALUES", pause=0.05)
    yield Truth(lambda: len(writers.latencies) > 10)


@fault(HEALTHY, batch="blind_1")
def ticket_numbers_about_to_cycle(stage: Stage) -> Play:
    """A short number for a display board is near its end. It is meant to start again, and is no key."""
    in_use(stage)
    tickets, sequence, (key, number, note) = stage.relation(), stage.relation(), stage.columns(3)
    long_ago(
        stage,
        f"""CREATE SEQUENCE {sequence} AS smallint CYCLE;
        CREATE TABLE {tickets} (
            {key} bigserial PRIMARY KEY, {number} smallint NOT NULL DEFAULT nextval('{sequence}'), {note} text);
        ALTER SEQUENCE {sequence} OWNED BY {tickets}.{number}""",
    )
    yield None

    long_ago(
        stage,
        f"INSERT INTO {tickets} ({note}) SELECT 'counter' FROM generate_series(1, 32100)",
        f"VACUUM ANALYZE {tickets}",
    )
    kiosks = stage.load(f"INSERT INTO {tickets} ({note}) VALUES ('kiosk') RETURNING {number}", clients=1, pause=0.15)
    yield Truth(lambda: len(kiosks.latencies) > 3 and not kiosks.errors)


@fault(HEALTHY, batch="blind_2")
def frame_counter_that_is_meant_to_wrap(stage: Stage) -> Play:
    """The radio protocol's counter has 16 bits, and is no key."""
    downlinks, counter, (key, frame, device) = stage.relation(), stage.relation(), stage.columns(3)
    long_ago(
        stage,
        f"CREATE SEQUENCE {counter} MINVALUE 0 MAXVALUE 65535 START 20000 CYCLE",
        f"CREATE TABLE {downlinks} "
        f"({key} bigserial PRIMARY KEY, {frame} int NOT NULL DEFAULT nextval('{counter}'), {device} int)",
    )
    in_use(stage)
    sending = Traffic(stage, f"INSERT INTO {downlinks} ({device}) VALUES (%s)", one_of(5000), pause=0.06)
    yield None
    stage.admin(f"SELECT setval('{counter}', 63400)")
    yield Truth(sending.is_served)
