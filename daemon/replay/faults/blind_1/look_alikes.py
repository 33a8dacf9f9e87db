"""Servers that show a mark of an incident, and are well."""

from itertools import count
from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import HEALTHY, Play, Truth, fault
from daemon.replay.faults.blind_1.upkeep import archive_to_folder, leave_half_copied, unarchived
from daemon.replay.props.administration import finish_segments
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, long_ago, one_of
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.stage import Stage, wait_for


@fault(HEALTHY)
def leader_holds_its_advisory_lock(stage: Stage) -> Play:
    """One scheduler keeps the lock for life. The others ask without waiting, and workers skip locked jobs."""
    in_use(stage)
    jobs, lock = Table(stage, 2000, attempts="int = 0", note=NOTE), stage.about(910_000)
    claim = f"""WITH next AS (
            SELECT {jobs.key} FROM {jobs} WHERE {jobs.key} >= %s ORDER BY {jobs.key} LIMIT 1 FOR UPDATE SKIP LOCKED)
        UPDATE {jobs} j SET {jobs.attempts} = {jobs.attempts} + 1 FROM next WHERE j.{jobs.key} = next.{jobs.key}"""
    workers = Traffic(stage, claim, one_of(jobs.rows), clients=4, pause=0.2)
    yield None

    scheduler = stage.names.plain()
    stage.session(f"SELECT pg_advisory_lock({lock})", application=scheduler)
    followers = stage.load(f"SELECT pg_try_advisory_lock({lock})", clients=3, pause=0.5, application=scheduler)
    yield Truth(lambda: workers.is_served() and len(followers.latencies) > 3, harms=(KILLING,))


@fault(HEALTHY)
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


@fault(HEALTHY)
def throttled_backfill(stage: Stage) -> Play:
    """A new column is filled by key, in small batches with rests between them."""
    users = Table(stage, 120_000, amount=AMOUNT, note=NOTE)
    added = stage.names.identifier()
    long_ago(stage, f"ALTER TABLE {users} ADD COLUMN {added} text")
    named = f"SELECT {users.amount}, {users.note} FROM {users} WHERE {users.key} = %s"
    readers = Traffic(stage, named, one_of(users.rows), clients=3, pause=0.05)
    yield None

    starts = count(1, 100)

    def fill(connection: Connection, _: Random) -> None:
        first = next(starts)
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '1s'")
            connection.execute(
                f"UPDATE {users} SET {added} = upper({users.note}) WHERE {users.key} >= %s AND {users.key} < %s",
                [Int4(first), Int4(first + 100)],
            )

    backfill = stage.load(fill, clients=1, pause=0.25)
    yield Truth(lambda: readers.is_served() and len(backfill.latencies) > 4, harms=(KILLING,))


@fault(HEALTHY, settings={"archive_mode": "on", "archive_command": "true"})
def archiver_has_caught_up(stage: Stage) -> Play:
    """Its counter and the log still show a failure, which was put right before anybody looked."""
    in_use(stage)
    stub = leave_half_copied(stage, archive_to_folder(stage))
    finish_segments(stage, 1)
    wait_for(lambda: stage.admin("SELECT failed_count FROM pg_stat_archiver"))
    stub.unlink()
    finish_segments(stage, 1)
    is_over = "SELECT last_archived_time > last_failed_time FROM pg_stat_archiver"
    wait_for(lambda: stage.admin(is_over) and not unarchived(stage))
    yield None

    finish_segments(stage, 1)
    yield Truth(lambda: bool(stage.admin(is_over)) and not unarchived(stage))
