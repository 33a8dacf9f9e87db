"""Well servers that resemble an operational incident."""

import random
import shutil
import time
from contextlib import suppress
from typing import Any

import psycopg

from daemon.replay.fault import DECOY, HEALTHY, Play, Truth, fault
from daemon.replay.faults.core.archive_failure import ARCHIVING, backlog, compress_into, start_archiving
from daemon.replay.faults.core.external_load import run_neighbour
from daemon.replay.faults.core.wraparound_risk import skip_ids
from daemon.replay.props.administration import add_tablespace, finish_segments, mount_volume, new_folder
from daemon.replay.props.gauges import times_logged
from daemon.replay.props.harms import signalling
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.replicas import catch_up, is_stale, on_a_slot, streaming
from daemon.replay.stage import Stage, wait_for


@fault(HEALTHY)
def standby_of_an_idle_primary(stage: Stage) -> Play:
    """Its last replayed transaction grows old, though there is nothing left to replay."""
    ledger = Ledger(stage)
    stage.watched = standby = streaming(stage)[1]
    ledger.traffic(ledger.read, on=standby)
    yield None

    stage.run(ledger.update % 1)
    catch_up(stage, standby)
    yield Truth(lambda: is_stale(stage, standby))


@fault(HEALTHY)
def idle_primary_with_a_standby(stage: Stage) -> Play:
    ledger = Ledger(stage)
    streaming(stage)
    yield None

    ledger.traffic(ledger.read)
    yield Truth(lambda: stage.admin("SELECT state = 'streaming' FROM pg_stat_replication"))


@fault(HEALTHY, settings={"wal_receiver_status_interval": "1s"})
def standby_that_keeps_up_with_its_slot(stage: Stage) -> Play:
    ledger = Ledger(stage)
    _, standby = on_a_slot(stage, hot_standby_feedback="on")
    yield None

    finish_segments(stage, 2)
    ledger.traffic(ledger.update, pause=0.01)
    ledger.traffic(ledger.read, on=standby)
    catch_up(stage, standby)
    yield Truth(lambda: stage.admin("SELECT active AND xmin IS NOT NULL FROM pg_replication_slots"))


@fault(HEALTHY, settings={"autovacuum_naptime": "10min"})
def feedback_from_a_standby_with_only_short_readers(stage: Stage) -> Play:
    """A small table has just been rewritten, and waits for autovacuum. The standby holds none of its dead rows."""
    ledger = Ledger(stage, 15_000)
    _, standby = on_a_slot(stage, hot_standby_feedback="on", wal_receiver_status_interval="1s")
    yield None

    stage.run(f"UPDATE {ledger.table} SET {ledger.amount} = 0")
    rewritten_by = stage.admin("SELECT txid_current()")
    ledger.traffic(ledger.update, pause=0.01)
    ledger.traffic(ledger.read, on=standby)
    yield Truth(lambda: stage.admin(f"SELECT xmin::text::bigint > {rewritten_by} FROM pg_replication_slots"))


@fault(HEALTHY, settings=ARCHIVING)
def archive_failure_that_is_over(stage: Stage) -> Play:
    archive = new_folder(stage)
    start_archiving(stage, compress_into(archive))
    archive.chmod(0o500)
    finish_segments(stage, 1)
    wait_for(lambda: stage.admin("SELECT failed_count > 1 FROM pg_stat_archiver"))
    archive.chmod(0o700)
    yield None

    finish_segments(stage, 1)
    recovered = "SELECT last_archived_time > last_failed_time FROM pg_stat_archiver"
    yield Truth(lambda: stage.admin(recovered) and not backlog(stage))


@fault(HEALTHY)
def idle_pool_well_under_the_limit(stage: Stage) -> Play:
    ledger, application = in_use(stage), stage.names.plain()
    yield None

    pool = [stage.session(ledger.read % key, application=application) for key in range(stage.about(35))]
    yield Truth(lambda: not any(connection.closed for connection in pool))


@fault(HEALTHY)
def brief_lock_waits(stage: Stage) -> Play:
    ledger = in_use(stage)
    yield None

    def touch(connection: psycopg.Connection[Any], chance: random.Random) -> None:
        with connection.transaction():
            connection.execute(ledger.update, [chance.randint(1, 6)])
            time.sleep(0.01)

    writers = stage.load(touch, clients=4, pause=0.04)
    yield Truth(lambda: len(writers.latencies) > 50)


@fault(HEALTHY, settings={"deadlock_timeout": "200ms"})
def one_deadlock_in_the_past(stage: Stage) -> Play:
    ledger = in_use(stage)
    first, second = (stage.session("BEGIN", ledger.update % key) for key in (1, 2))
    stage.start(first, f"{ledger.update % 2}; COMMIT")
    with suppress(psycopg.errors.DeadlockDetected):
        second.execute(ledger.update % 1)
    for connection in (second, first):
        connection.rollback()
    time.sleep(5)  # So that it is past by the time anybody looks.
    yield None

    yield Truth(lambda: times_logged(stage.cluster, "deadlock detected") == 1)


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


@fault(HEALTHY)
def ordinary_transaction_age(stage: Stage) -> Play:
    """Large, but short of the age at which autovacuum freezes as a matter of routine."""
    ledger = Ledger(stage)
    skip_ids(stage, range(90, 140))
    yield None

    ledger.traffic(ledger.read)
    yield Truth(lambda: stage.admin("SELECT max(age(datfrozenxid)) > 50000000 FROM pg_database"))


@fault(HEALTHY, settings={"log_checkpoints": "on"})
def checkpoint_requested_by_a_backup(stage: Stage) -> Play:
    ledger = in_use(stage)
    ledger.traffic(ledger.update, pause=0.01)
    yield None

    stage.admin("CHECKPOINT")
    yield Truth(lambda: times_logged(stage.cluster, "checkpoint complete") > 0)


@fault(HEALTHY)
def tablespace_half_used(stage: Stage) -> Play:
    volume = mount_volume(stage, 64)
    ledger = Ledger(stage, 28_000, width=950, storage=add_tablespace(stage, volume))
    yield None

    ledger.traffic(ledger.read)
    yield Truth(lambda: shutil.disk_usage(volume).used > shutil.disk_usage(volume).total / 3)


@fault(HEALTHY)
def modest_neighbour_on_the_host(stage: Stage) -> Play:
    in_use(stage)
    yield None

    neighbour = run_neighbour(stage, "while True: hashlib.sha512(block); time.sleep(0.03)")
    yield Truth(neighbour.is_running)


@fault(DECOY, cores=0)
def long_transaction_that_holds_nothing(stage: Stage) -> Play:
    """It has read, at READ COMMITTED, a table that nobody else wants: it has no xmin, and blocks no one."""
    pid = stage.session("BEGIN", f"SELECT count(*) FROM {Ledger(stage, 200).table}").info.backend_pid
    yield None

    idle = f"SELECT state = 'idle in transaction' AND backend_xmin IS NULL FROM pg_stat_activity WHERE pid = {pid}"
    yield Truth(lambda: bool(stage.admin(idle)), harms=(signalling(pid),))
