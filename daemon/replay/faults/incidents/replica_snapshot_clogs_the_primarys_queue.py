from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.replicas import as_member, sender_of, streaming
from daemon.replay.props.traffic import reads_over
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/OPMDG/check_pgactivity/issues/201"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="HighLatency", needs_history=True)
def replica_snapshot_clogs_the_primarys_queue(stage: Stage) -> Play:
    """A report stays open on a standby that sends feedback. The primary has no old transaction of its own, yet cannot
    remove finished jobs from its queue table, and each poll reads through more of them. Remedy: end the report on the
    standby, and vacuum."""
    ledger, queue = in_use(stage), Ledger(stage, 200, width=200)
    name, standby = streaming(stage, hot_standby_feedback="on", wal_receiver_status_interval="1s")
    as_member(stage, standby)
    ledger.traffic(ledger.read, on=standby)
    take = f"""
        WITH done AS (
            DELETE FROM {queue.table} WHERE {queue.key} IN (
                SELECT {queue.key} FROM {queue.table} ORDER BY {queue.key} LIMIT 50 FOR UPDATE SKIP LOCKED
            ) RETURNING {queue.amount}, {queue.note}
        ) INSERT INTO {queue.table} ({queue.amount}, {queue.note}) SELECT * FROM done"""
    stage.load(take, clients=1, pause=0.05)
    stage.load(f"VACUUM (TRUNCATE false) {queue.table}", clients=1, pause=3)  # Stands in for a brisk autovacuum.
    query = stage.query("SKIP LOCKED")
    yield None

    begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    report = stage.session(begin, f"SELECT sum({ledger.amount}) FROM {ledger.table}", on=standby)
    pid = report.info.backend_pid
    wait_for(lambda: stage.admin(f"SELECT age(backend_xmin) > 40 {sender_of(name)}"))
    # Stands in for an hour of jobs.
    queue.add(60_000, 200)
    stage.run(f"DELETE FROM {queue.table} WHERE {queue.key} < (SELECT max({queue.key}) - 200 FROM {queue.table})")
    yield Truth(
        holds=reads_over(stage, query, 1500),
        objects=(f"session:{pid}", f"standby:{name}"),
        path=(query, *queue.ids),
        remedy=lambda: stage.admin(f"SELECT pg_terminate_backend({pid})", on=standby),
    )
