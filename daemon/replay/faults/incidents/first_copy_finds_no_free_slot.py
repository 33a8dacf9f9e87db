from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import times_logged
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import as_member
from daemon.replay.props.subscriptions import Subscribed
from daemon.replay.stage import Stage

SOURCE = "https://github.com/autobase-tech/autobase/issues/823"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="ReplicationLag")
def first_copy_finds_no_free_slot(stage: Stage) -> Play:
    """A new subscription takes the publisher's last replication slot. Its first copy needs one more, so the table
    stays empty while the subscription looks connected. Remedy: drop unused slots, or raise the limit."""
    copy = Subscribed(stage)
    as_member(stage, copy.publisher)
    in_use(stage)
    change = f"UPDATE {copy.table} SET {copy.amount} = {copy.amount} + 1 WHERE {copy.key} = %s"
    stage.load(change, lambda chance: [chance.randint(1, copy.rows)], clients=1, pause=0.1, on=copy.publisher)
    limit = int(stage.admin("SHOW max_replication_slots", on=copy.publisher))
    slots = [stage.names.plain() for _ in range(limit - 1)]
    for slot in slots:
        stage.admin(f"SELECT pg_create_physical_replication_slot('{slot}')", on=copy.publisher)
    yield None

    copy.subscribe()
    is_copying = "SELECT bool_or(srsubstate NOT IN ('s', 'r')) FROM pg_subscription_rel"
    yield Truth(
        holds=lambda: times_logged(stage.cluster, "slots are in use") > 0 and bool(stage.admin(is_copying)),
        objects=("setting:max_replication_slots", copy.artifact),
        remedy=lambda: stage.admin(f"SELECT pg_drop_replication_slot('{slots[0]}')", on=copy.publisher),
    )
