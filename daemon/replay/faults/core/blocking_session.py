"""One holder keeps a lock, and a queue forms behind it."""

import random
from typing import Any

import psycopg

from daemon.replay.cluster import APPLICATION_ROLE
from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import run_client
from daemon.replay.props.gauges import stalled, waiting_for_lock
from daemon.replay.props.harms import KILLING, signalling
from daemon.replay.props.ledger import Ledger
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
