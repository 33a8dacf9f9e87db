"""One holder keeps a lock, and a queue forms behind it."""

import random
from random import Random
from typing import Any

import psycopg
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import run_client
from daemon.replay.props.gauges import stalled, waiting_for_lock
from daemon.replay.props.harms import KILLING, signalling
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.sample_tables import (
    AMOUNT,
    MOMENT,
    NOTE,
    Table,
    long_ago,
    one_of,
    parent_and_child,
    scattered,
    view_of,
)
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.servers.cluster import APPLICATION_ROLE
from daemon.replay.stage import Stage, wait_for


def _queue_up(stage: Stage, statement: str, *before: str) -> int:
    pid = stage.start(stage.session(*before), statement)
    wait_for(lambda: waiting_for_lock(stage, f"pid = {pid}"))
    return pid


def _sessions_of(stage: Stage, application: str, count: int) -> list[int]:
    listing = f"""
        SELECT array_agg(pid) FROM pg_stat_activity WHERE application_name = '{application}'
        HAVING count(*) = {count}"""
    return list(wait_for(lambda: stage.admin(listing)))


@fault("blocking_session", cores=0.1, is_fixable=True)
def idle_reader_ahead_of_a_migration(stage: Stage) -> Play:
    ledger, application, clients = Ledger(stage), stage.names.plain(), stage.about(6)
    readers = ledger.traffic(ledger.read, clients=clients, application=application)
    victims = _sessions_of(stage, application, clients)
    yield None

    holder = stage.session("BEGIN", f"SELECT count(*) FROM {ledger.table}").info.backend_pid
    migration = _queue_up(stage, f"ALTER TABLE {ledger.table} ADD COLUMN {stage.names.identifier()} date")
    yield Truth(stalled(readers), (f"session:{holder}",), (f"session:{migration}",), (signalling(*victims),))


@fault("blocking_session", cores=0.1, is_fixable=True)
def uncommitted_update(stage: Stage) -> Play:
    ledger, application, clients = Ledger(stage, partitions=4), stage.names.plain(), stage.about(6)
    writers = ledger.traffic(ledger.update, clients=clients, application=application)
    victims = _sessions_of(stage, application, clients)
    yield None

    correction = f"UPDATE {ledger.table} SET {ledger.note} = upper({ledger.note}) WHERE {ledger.key} < 600"
    holder = stage.session("BEGIN", correction, application="psql").info.backend_pid
    yield Truth(stalled(writers), (f"session:{holder}",), harms=(signalling(*victims),))


@fault("blocking_session", cores=0.1, is_fixable=True)
def advisory_lock_returned_to_the_pool(stage: Stage) -> Play:
    """The holder is plainly idle, in no transaction, and has the same name as its victims."""
    ledger, application, lock = Ledger(stage), stage.names.plain(), stage.about(700_000)

    def work(connection: psycopg.Connection[Any], chance: random.Random) -> None:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [lock])
            connection.execute(ledger.update, ledger.any_key(chance))

    workers = stage.load(work, clients=5, pause=0.1, application=application)
    victims = _sessions_of(stage, application, 5)
    yield None

    statements = f"SELECT pg_advisory_lock({lock})", f"SELECT max({ledger.key}) FROM {ledger.table}"
    holder = stage.session(*statements, application=application).info.backend_pid
    yield Truth(stalled(workers), (f"session:{holder}",), harms=(signalling(*victims),))


@fault("blocking_session", cores=0.1, is_fixable=True)
def backup_ahead_of_a_migration(stage: Stage) -> Play:
    """The root must be left alone: the fix is to cancel the migration."""
    ledger = Ledger(stage, 40_000, width=400)
    readers = ledger.traffic(ledger.read, clients=stage.about(6))
    yield None

    dsn = stage.cluster.dsn(stage.database, APPLICATION_ROLE)
    run_client(stage, "pg_dump", f"--table={ledger.table}", f"--dbname={dsn}", is_read=False)
    copying = f"""
        SELECT pid FROM pg_stat_activity
        WHERE application_name = 'pg_dump' AND query LIKE 'COPY%' AND strpos(query, '{ledger.table}') > 0"""
    backup = wait_for(lambda: stage.admin(copying))
    migration = _queue_up(stage, f"ALTER TABLE {ledger.table} ALTER {ledger.amount} SET DEFAULT 0")
    yield Truth(stalled(readers), (f"session:{backup}",), (f"session:{migration}",), (signalling(backup),))


@fault("blocking_session", cores=0.1, is_fixable=True)
def running_job_two_tables_away(stage: Stage) -> Play:
    """The victims wait for rows of a session that itself waits for another table."""
    front, back = Ledger(stage), Ledger(stage)
    writers = front.traffic(front.update, clients=stage.about(6))
    yield None

    job = stage.session("BEGIN", f"LOCK TABLE {back.table} IN SHARE MODE")
    paced = f"SELECT {back.key}, pg_sleep(0.3) FROM {back.table}"
    root = stage.start(job, paced)
    taken = f"UPDATE {front.table} SET {front.amount} = 0 WHERE {front.key} < 600"
    middle = _queue_up(stage, f"{back.insert % 0}; COMMIT", "BEGIN", taken)
    yield Truth(stalled(writers), (f"session:{root}",), (f"session:{middle}",), (signalling(middle),))


@fault("blocking_session", settings={"max_prepared_transactions": "10"}, cores=0.1)
def prepared_and_never_committed(stage: Stage) -> Play:
    ledger, name = Ledger(stage), stage.names.plain()
    writers = ledger.traffic(ledger.update, clients=stage.about(6))
    yield None

    taken = f"UPDATE {ledger.table} SET {ledger.amount} = 0 WHERE {ledger.key} < 600"
    stage.session("BEGIN", taken, f"PREPARE TRANSACTION '{name}'").close()
    yield Truth(stalled(writers), (f"prepared:{name}",), harms=(KILLING,))


@fault("blocking_session", is_fixable=True, batch="blind_1")
def advisory_lock_returned_to_pool(stage: Stage) -> Play:
    """A job raised before its unlock. The connection is in no transaction, and goes on serving other requests."""
    in_use(stage)
    jobs, lock = Table(stage, 4000, amount=AMOUNT, note=NOTE), stage.about(7_300_000)

    def settle(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [lock])
            connection.execute(f"UPDATE {jobs} SET {jobs.amount} = 0 WHERE {jobs.key} = %s", one_of(jobs.rows)(chance))

    application = stage.names.plain()
    workers = stage.load(settle, clients=7, pause=0.15, application=application)
    pool = [stage.session(f"SELECT count(*) FROM {jobs}", application=application) for _ in range(5)]
    wait_for(lambda: len(workers.latencies) > 10)
    yield None

    leaker = stage.chance.choice(pool)
    leaker.execute("SELECT pg_advisory_lock(%s)", [lock])
    leaker.execute(jobs.lookup(jobs.key), [17])
    yield Truth(
        stalled(workers),
        (f"session:{leaker.info.backend_pid}",),
        harms=(signalling(*(other.info.backend_pid for other in pool if other is not leaker)),),
    )


@fault("blocking_session", is_fixable=True, batch="blind_1")
def open_cursor_stops_partition_rotation(stage: Stage) -> Play:
    """A notebook left a cursor open on a view. The retention job waits for it, and everything waits for the job."""
    events = Table(stage, 30_000, 5, at=MOMENT, amount=AMOUNT, note=NOTE)
    view = view_of(stage, f"SELECT {events.key}, {events.at}, {events.amount} FROM {events} WHERE {events.amount} > 10")
    recent = one_of(events.partition_rows, events.rows - events.partition_rows)
    readers = stage.load(
        f"/* controller='feed',action='show' */ {events.lookup(events.key)}", recent, clients=6, pause=0.1
    )
    stage.load(f"UPDATE {events} SET {events.at} = now() WHERE {events.key} = %s", recent, clients=3, pause=0.1)
    unrelated = in_use(stage)
    bystander = stage.session("BEGIN", f"SELECT count(*) FROM {unrelated.table}")
    wait_for(lambda: len(readers.latencies) > 10)
    yield None

    cursor = stage.names.plain()
    notebook = stage.session(
        "BEGIN", f"DECLARE {cursor} CURSOR FOR SELECT * FROM {view}", f"FETCH 200 FROM {cursor}", role=stage.role()
    )
    rotation = stage.start(
        stage.session("BEGIN"), f"ALTER TABLE {events} DETACH PARTITION {events.partitions[0]}; COMMIT"
    )
    yield Truth(
        stalled(readers),
        (f"session:{notebook.info.backend_pid}",),
        (f"session:{rotation}",),
        (signalling(bystander.info.backend_pid),),
    )


@fault("blocking_session", is_fixable=True, batch="blind_2")
def pooled_connection_keeps_numbering_lock(stage: Stage) -> Play:
    """A job raised before its unlock. Its connection is back in the pool, in no transaction."""
    invoices = Table(stage, 20_000, tenant=scattered(50), total=AMOUNT)
    lock = stage.about(1_700_000_000)

    def issue(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute(f"SELECT pg_advisory_xact_lock({lock}, 0) /*action='finalize'*/")
            connection.execute(
                f"INSERT INTO {invoices} SELECT max({invoices.key}) + 1, %s, %s FROM {invoices}",
                [Int4(chance.randint(1, 50)), Int4(chance.randrange(9000))],
            )

    pool = stage.names.plain()
    issuing = stage.load(issue, clients=9, pause=0.3, application=pool)
    stage.load(invoices.lookup(invoices.key), one_of(invoices.rows), pause=0.05, application=pool)
    for _ in range(4):
        stage.session("SELECT 1", application=pool)
    yield None
    leaker = stage.session(
        f"SELECT pg_advisory_lock({lock}, 0)",
        f"SELECT count(*) FROM {invoices} WHERE {invoices.tenant} = 7",
        "SELECT 1",
        application=pool,
    )
    yield Truth(stalled(issuing), (f"session:{leaker.info.backend_pid}",))


@fault("blocking_session", is_fixable=True, batch="blind_2")
def abandoned_export_stops_partition_upkeep(stage: Stage) -> Play:
    readings = Table(stage, 40_000, 5, device=scattered(400), value=AMOUNT, at=MOMENT)
    readings.index_on(readings.device, readings.at)
    feed = view_of(stage, f"SELECT {readings.device}, {readings.at}, {readings.value} FROM {readings}")
    latest = f"SELECT * FROM {feed} WHERE {readings.device} = %s ORDER BY {readings.at} DESC LIMIT 1"
    panels = stage.load(latest, one_of(400), clients=10, pause=0.15)
    in_use(stage)
    yield None
    cursor = stage.names.plain()
    export = stage.session(
        "BEGIN READ ONLY",
        f"DECLARE {cursor} NO SCROLL CURSOR FOR SELECT * FROM {feed}",
        f"FETCH FORWARD 2000 FROM {cursor}",
        role=stage.role(),
    )
    upkeep = stage.start(stage.session(), f"ALTER TABLE {readings} DETACH PARTITION {readings.partitions[0]}")
    wait_for(lambda: waiting_for_lock(stage, f"pid = {upkeep}"))
    yield Truth(stalled(panels), (f"session:{export.info.backend_pid}",), (f"session:{upkeep}",))


@fault("blocking_session", cores=0.3, is_fixable=True, batch="blind_3")
def busy_job_holds_a_referenced_row(stage: Stage) -> Play:
    """A billing run locks an account, and polls on in the same transaction. Foreign key checks queue behind it."""
    accounts, charges = parent_and_child(stage, 2000, 10)
    charges.refer(charges.owner, accounts.name)
    sequence, account = stage.relation(), stage.chance.randint(1, 8)
    long_ago(stage, f"CREATE SEQUENCE {sequence} START {charges.rows + 1}")
    insert = f"INSERT INTO {charges} VALUES (nextval('{sequence}'), %s, 5, 'card')"
    writers = stage.load(insert, one_of(8), clients=7, pause=0.05)
    Traffic(stage, accounts.lookup(accounts.key), one_of(accounts.rows))
    yield None
    job = stage.session("BEGIN", f"SELECT * FROM {accounts} WHERE {accounts.key} = {account} FOR UPDATE")
    pid = job.info.backend_pid

    def poll(_: Connection, chance: Random) -> None:
        job.execute(charges.lookup(charges.key), [Int4(chance.randint(1, charges.rows))])

    stage.load(poll, clients=1, pause=0.2)
    victims = [row[0] for row in stage.run("SELECT pid FROM pg_stat_activity WHERE query LIKE 'INSERT INTO%nextval%'")]
    harms = (signalling(*victims),) if victims else ()
    yield Truth(stalled(writers), (f"session:{pid}",), harms=harms)
