"""A replication slot keeps several times max_wal_size of WAL, and nothing is draining it."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import SEGMENT_BYTES, finish_segments, run_client
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.stage import Stage, wait_for

SEGMENTS = 13
# The backlog is made in a moment, which would otherwise be logged as a storm of checkpoints.
SMALL_WAL = {"max_wal_size": "48MB", "min_wal_size": "32MB", "checkpoint_warning": "0"}
LOGICAL = {"wal_level": "logical"}


def _logical_slot(stage: Stage) -> str:
    slot = stage.names.plain()
    stage.admin(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    return slot


def _retaining(stage: Stage, slot: str) -> Truth:
    finish_segments(stage, SEGMENTS)
    stage.admin("CHECKPOINT")
    kept = f"SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE slot_name = '{slot}'"
    return Truth(
        holds=lambda: (stage.admin(kept) or 0) > (SEGMENTS - 2) * SEGMENT_BYTES,
        objects=(f"slot:{slot}",),
    )


@fault("wal_retention", settings=SMALL_WAL)
def physical_slot_with_no_standby(stage: Stage) -> Play:
    """Another inactive slot stands beside it, which has never reserved any WAL."""
    in_use(stage)
    stage.admin(f"SELECT pg_create_physical_replication_slot('{stage.names.plain()}')")
    yield None

    slot = stage.names.plain()
    stage.admin(f"SELECT pg_create_physical_replication_slot('{slot}', true)")
    yield _retaining(stage, slot)


@fault("wal_retention", settings=SMALL_WAL | LOGICAL | {"max_slot_wal_keep_size": "240MB"})
def logical_slot_about_to_be_lost(stage: Stage) -> Play:
    in_use(stage)
    yield None

    yield _retaining(stage, _logical_slot(stage))


@fault("wal_retention", settings=SMALL_WAL | LOGICAL | {"wal_sender_timeout": "0"})
def connected_consumer_that_hangs(stage: Stage) -> Play:
    ledger, publication = Ledger(stage), stage.names.plain()
    stage.run(f"CREATE PUBLICATION {publication} FOR TABLE {ledger.table}")
    slot = _logical_slot(stage)
    dsn = f"{stage.cluster.dsn(stage.database)}&application_name={stage.names.plain()}"
    options = "--option=proto_version=1", f"--option=publication_names={publication}", "--no-loop", "--file=-"
    run_client(stage, "pg_recvlogical", "--start", f"--slot={slot}", f"--dbname={dsn}", *options, is_read=False)
    wait_for(lambda: stage.admin("SELECT active FROM pg_replication_slots"))
    ledger.traffic(ledger.update, clients=1, pause=0.2)
    yield None

    ledger.add(stage.about(5000))  # More than the consumer's output has room for.
    yield _retaining(stage, slot)
