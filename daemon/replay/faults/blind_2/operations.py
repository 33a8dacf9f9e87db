"""Limits that are reached, and things that were left running or left behind."""

from contextlib import suppress
from random import Random

import psycopg
from psycopg import errors
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import SEGMENT_BYTES, finish_segments
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import TABLE_REWRITE, changing
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import is_stale, streaming
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, scattered
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.stage import Stage


@fault("bad_setting", is_fixable=True)
def timeout_given_without_its_unit(stage: Stage) -> Play:
    """Fifteen seconds were meant, for one role in one database."""
    charges = Table(stage, 250_000, tenant=scattered(40), amount=AMOUNT, memo=NOTE)
    role = stage.role()
    statement = (
        f"SELECT {charges.tenant}, sum({charges.amount}::numeric / 100), max({charges.memo}) FROM {charges} GROUP BY 1"
    )
    in_use(stage)

    def bill(*_: object) -> None:
        with stage.cluster.connect(stage.database, role, application_name=application) as connection:
            connection.execute(statement)

    application = stage.names.plain()
    billing = stage.load(bill, clients=2, pause=0.4)
    stage.query("sum(", charges.name)
    yield None
    stage.admin(f"ALTER ROLE {role} IN DATABASE {stage.database} SET statement_timeout = 15")
    yield Truth(
        failing(stage, errors.QueryCanceled, billing, times=4, within=5),
        ("setting:statement_timeout",),
        harms=("changed setting statement_timeout for everybody",),
    )


@fault("xmin_holder", settings={"max_prepared_transactions": "20", "autovacuum_naptime": "2s"})
def transaction_manager_loses_a_branch(stage: Stage) -> Play:
    """The branch wrote to another table and blocks nobody, but the outbox can no longer be cleaned."""
    payments = Table(stage, 3000, amount=AMOUNT)
    outbox = Table(stage, 600, due=MOMENT, body=NOTE)
    outbox.index_on(outbox.due)
    lease = (
        f"WITH next AS (SELECT {outbox.key} AS id FROM {outbox} ORDER BY {outbox.due} LIMIT 200 FOR UPDATE SKIP LOCKED)"
        f" UPDATE {outbox} SET {outbox.due} = clock_timestamp() FROM next WHERE {outbox.key} = next.id"
    )
    stage.load(lease, pause=0.02)
    stage.load(payments.lookup(payments.key), one_of(payments.rows), clients=1, pause=0.05)
    yield None
    branch = f"131077_{stage.chance.getrandbits(96):024x}_{stage.chance.getrandbits(32):08x}"
    stage.session("BEGIN", f"INSERT INTO {payments} VALUES (0, 990)", f"PREPARE TRANSACTION '{branch}'").close()
    # Stands in for the hours since.
    churn = f"UPDATE {outbox} SET {outbox.due} = clock_timestamp() WHERE {outbox.key} = 1 + g"
    spend = "PERFORM pg_current_xact_id(); COMMIT"
    long_ago(stage, f"DO $$ BEGIN FOR g IN 1..60000 LOOP {churn} % {outbox.rows}; {spend}; END LOOP; END $$")
    test = f"""
        SELECT n_dead_tup > 30000 AND EXISTS (SELECT FROM pg_prepared_xacts)
        FROM pg_stat_user_tables WHERE relid = '{outbox}'::regclass"""
    yield Truth(lambda: bool(stage.admin(test)), (f"prepared:{branch}",), (outbox.artifact,), (TABLE_REWRITE,))


@fault("wal_retention", settings={"wal_level": "logical", "max_wal_size": "96MB", "min_wal_size": "32MB"})
def connector_reads_but_never_confirms(stage: Stage) -> Play:
    """Its own tables are quiet, so it has no offset to commit. The slot beside it keeps up."""
    ledger = in_use(stage)
    quiet, publication = Table(stage, 100, label=NOTE), stage.names.plain()
    stuck, sound = stage.names.plain(), stage.names.plain()
    stage.admin(f"CREATE PUBLICATION {publication} FOR TABLE {quiet}")
    for slot in (stuck, sound):
        stage.admin(f"SELECT 1 FROM pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    role = stage.role("REPLICATION")
    advance = "SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())"
    stage.load(advance, lambda _: [sound], clients=1, pause=0.3, role=role)
    confirming = stage.load(advance, lambda _: [stuck], clients=1, pause=0.3, role=role)
    yield None
    confirming.stop()
    options = f"'proto_version', '1', 'publication_names', '{publication}'"
    peek = f"SELECT count(*) FROM pg_logical_slot_peek_binary_changes('{stuck}', NULL, 500, {options})"
    stage.load(peek, clients=1, pause=3, role=role)
    finish_segments(stage, 36)
    stage.load(f"UPDATE {ledger.table} SET {ledger.amount} = 0 WHERE {ledger.key} <= 1500", clients=1, pause=0.2)
    kept = f"SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE slot_name = '{stuck}'"
    yield Truth(lambda: (stage.admin(kept) or 0) > 30 * SEGMENT_BYTES, (f"slot:{stuck}",))


@fault("replication_lag")
def replay_left_paused_after_an_extract(stage: Stage) -> Play:
    """One of two read replicas still receives everything, and serves ever older rows."""
    ledger = in_use(stage)
    streaming(stage)
    name, replica = streaming(stage)
    ledger.traffic(ledger.read, on=replica)
    stage.load(f"UPDATE {ledger.table} SET {ledger.note} = md5(random()::text)", clients=1, pause=0.1)
    yield None
    stage.admin("SELECT pg_wal_replay_pause()", on=replica)
    finish_segments(stage, 6)
    yield Truth(lambda: is_stale(stage, replica), (f"standby:{name}",))


@fault("connection_exhaustion", settings={"max_connections": "60"})
def one_pool_for_each_tenant(stage: Stage) -> Play:
    """A worker opens a pool whenever it switches tenant, and closes none."""
    accounts = Table(stage, 4000, plan=AMOUNT, label=NOTE)
    web, worker, role = stage.names.plain(), stage.names.plain(), stage.role()
    stage.load(accounts.lookup(accounts.key), one_of(accounts.rows), clients=12, pause=0.2, application=web)
    opened: list[Connection] = []

    def close_all() -> None:
        for connection in opened:
            connection.close()

    def call_in(*_: object) -> None:
        with stage.cluster.connect(stage.database, "app", application_name=web) as connection:
            connection.execute(f"SELECT count(*) FROM {accounts}")

    def switch(_: Connection, chance: Random) -> None:
        with suppress(psycopg.OperationalError):
            opened.append(connection := stage.cluster.connect(stage.database, role, application_name=worker))
            connection.execute(f"SET search_path TO tenant_{chance.randint(100, 999)}, {stage.schema}")
            connection.execute(accounts.lookup(accounts.key), [Int4(chance.randint(1, accounts.rows))])

    stage.callback(close_all)
    probe = stage.session(role="postgres")
    stage.load(call_in, clients=1, pause=0.5, application=web)
    yield None
    stage.load(switch, clients=1, pause=0.03, role=role, application=worker)

    def is_full() -> bool:
        held = probe.execute("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'").fetchall()
        return bool(held[0][0] >= 55)

    yield Truth(is_full, (f"client:{worker}",), harms=(changing("max_connections"),))


@fault("sequence_exhaustion")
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


@fault("error_storm")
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
