from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import as_member, is_stale, on_a_slot
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/patroni/patroni/issues/3415"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="ReplicationLag", needs_history=True)
def standbys_slot_is_dropped_while_it_is_down(stage: Stage) -> Play:
    """While a standby is down, its slot is removed from the primary as unused. The standby comes back and answers
    reads, but each attempt to stream is refused, so its data grows older. Remedy: create the slot again, while the
    primary still has the WAL."""
    in_use(stage)
    slot, standby = on_a_slot(stage)
    as_member(stage, standby)
    yield None

    standby.stop()
    wait_for(lambda: stage.admin(f"SELECT NOT active FROM pg_replication_slots WHERE slot_name = '{slot}'"))
    stage.admin(f"SELECT pg_drop_replication_slot('{slot}')")
    standby.start()
    yield Truth(
        holds=lambda: is_stale(stage, standby),
        objects=(f"slot:{slot}", "setting:primary_slot_name"),
        remedy=lambda: stage.admin(f"SELECT pg_create_physical_replication_slot('{slot}', true)"),
    )
