"""Vacuum removes nothing, though no transaction is old and the standby is fully caught up."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import dead_rows
from daemon.replay.props.replicas import streaming
from daemon.replay.props.sample_tables import AMOUNT, NOTE, Table, long_ago, span_of
from daemon.replay.props.traffic import Traffic
from daemon.replay.servers.cluster import SUPERUSER, Standby
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/patroni/patroni/issues/3146"


@fault("xmin_holder", batch="incidents_3", source=SOURCE, settings={"autovacuum_naptime": "3s"})
def idle_slot_on_a_standby_holds_back_vacuum(stage: Stage) -> Play:
    """A standby keeps an inactive slot for a member that once streamed from it. The cluster manager advances that
    slot's position but not its xmin, which the standby's feedback passes on to its own slot on the primary, where dead
    rows pile up. Remedy: drop the inactive slot on the standby, and create it again."""
    table = Table(stage, 3000, amount=AMOUNT, note=NOTE)
    slot, idle_slot = stage.names.plain(), stage.names.plain()
    stage.admin(f"SELECT pg_create_physical_replication_slot('{slot}', true)")
    name, standby = streaming(
        stage, primary_slot_name=slot, hot_standby_feedback="on", wal_receiver_status_interval="1"
    )
    creation = f"SELECT pg_create_physical_replication_slot('{idle_slot}', true)"
    stage.admin(creation, on=standby)
    increment = f"UPDATE {table} SET {table.amount} = {table.amount} + 1"
    Traffic(stage, f"{increment} WHERE {table.key} BETWEEN %s AND %s", span_of(12, table.rows), clients=1)
    Traffic(stage, f"SELECT sum({table.amount}) FROM {table}", clients=1, pause=0.1)
    yield None
    with Standby(standby, {"cluster_name": stage.names.plain(), "primary_slot_name": idle_slot}):
        wait_for(lambda: stage.admin("SELECT xmin IS NOT NULL FROM pg_replication_slots", on=standby))
    advance = "SELECT pg_replication_slot_advance(slot_name, pg_last_wal_replay_lsn()) FROM pg_replication_slots"
    manager = stage.load(f"{advance} WHERE NOT active", clients=1, pause=2, role=SUPERUSER, on=standby)
    # Stands in for the hours since. Without the lock, it would deadlock with the traffic.
    long_ago(stage, *[f"LOCK TABLE {table} IN EXCLUSIVE MODE; {increment}"] * 25)

    def replace_slot() -> None:
        manager.stop()  # It holds the slot while it advances it.
        stage.admin(f"SELECT pg_drop_replication_slot('{idle_slot}')", on=standby)
        stage.admin(creation, on=standby)

    yield Truth(
        holds=lambda: dead_rows(stage, table) > 25_000,
        objects=(f"standby:{name}", f"slot:{slot}", f"slot:{idle_slot}"),
        path=(table.artifact,),
        remedy=replace_slot,
    )
