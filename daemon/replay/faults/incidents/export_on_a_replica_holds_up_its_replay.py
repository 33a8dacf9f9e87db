from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import as_member, is_stale, streaming
from daemon.replay.stage import Stage

SOURCE = "https://github.com/cityofaustin/atd-data-tech/issues/11380"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="ReplicationLag")
def export_on_a_replica_holds_up_its_replay(stage: Stage) -> Play:
    """A replica was told to wait for ever for conflicting queries, so that exports would finish. One export keeps its
    snapshot open, the primary vacuums rows that it can see, and replay stops there for all of the replica's readers.
    Remedy: end the export, and bound the delay."""
    ledger = in_use(stage)
    name, standby = streaming(stage, max_standby_streaming_delay="-1", max_standby_archive_delay="-1")
    as_member(stage, standby)
    ledger.traffic(ledger.read, on=standby)
    stage.session("SELECT 1", on=standby)
    yield None

    begin, cursor = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", stage.names.plain()
    export = stage.session(
        begin, f"DECLARE {cursor} CURSOR FOR TABLE {ledger.table}", f"FETCH 500 FROM {cursor}", on=standby
    )
    pid = export.info.backend_pid
    stage.run(f"UPDATE {ledger.table} SET {ledger.amount} = {ledger.amount} + 1")
    stage.run(f"VACUUM {ledger.table}")
    yield Truth(
        holds=lambda: is_stale(stage, standby),
        objects=(f"session:{pid}", "setting:max_standby_streaming_delay"),
        path=(f"standby:{name}",),
        remedy=lambda: stage.admin(f"SELECT pg_terminate_backend({pid})", on=standby),
    )
