"""A crowd of tiny durable transactions, which spend their time queueing to commit. No two share a row."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.bystanders import dragged
from daemon.replay.props.gauges import waiting_for_lock
from daemon.replay.props.harms import KILLING
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of
from daemon.replay.props.traffic import MILD_SLOWDOWN, Traffic, query_of
from daemon.replay.props.write_floods import CROWD_ROWS, crowd
from daemon.replay.servers.cluster import SUPERUSER
from daemon.replay.stage import Stage, wait_for

DURABLE = {"fsync": "on"}
WAL_WAITS = ("WALWrite", "WALSync", "WalWrite", "WalSync")
"""PostgreSQL 17 changed the spelling of some."""
LEAST_WAITERS = 5
GLANCES = 20
"""The queue empties with every flush, so one look is not enough."""


def writer(stage: Stage, ending: str = "") -> Traffic:
    table = Table(stage, 5000, amount=AMOUNT)
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.key} = %s{ending}"
    return Traffic(stage, update, one_of(table.rows), clients=1)


def queueing(stage: Stage, victim: Traffic, statement: str, *waits: str) -> Truth:
    watcher = stage.session(role=SUPERUSER)
    glance = "SELECT wait_event FROM pg_stat_activity WHERE datname = current_database()"

    def is_queue() -> bool:
        return sum(event in waits for (event,) in watcher.execute(glance)) >= LEAST_WAITERS

    return Truth(
        holds=lambda: (
            victim.load.latency(25) > MILD_SLOWDOWN * victim.usual and any(is_queue() for _ in range(GLANCES))
        ),
        objects=(query_of(stage, statement),),
        harms=(KILLING,),
    )


@fault("commit_contention", "many_inserts", settings=DURABLE)
def a_commit_for_every_insert(stage: Stage) -> Play:
    """D-Bot's injection."""
    victim, table = writer(stage), stage.relation()
    created, note = stage.columns(2)
    filling = f"INSERT INTO {table} SELECT now(), md5(n::text) FROM generate_series(1, {CROWD_ROWS}) n"
    long_ago(stage, f"CREATE TABLE {table} ({created} timestamptz, {note} text); {filling}")
    yield None

    crowd(stage, insert := f"INSERT INTO {table} VALUES (now(), 'ok')", clients=56, protocol="prepared")
    yield queueing(stage, victim, insert, *WAL_WAITS)


def heartbeats(stage: Stage, table: Table, ending: str = "") -> str:
    """Each client updates rows of its own. Returns the statement."""
    update = f"UPDATE {table} SET {table.amount} = {table.amount} + 1 WHERE {table.key} = :key{ending}"
    crowd(stage, f"\\set key 1 + :client_id * 200 + random(0, 199)\n{update}", protocol="prepared")
    return update


@fault("commit_contention", settings=DURABLE)
def a_commit_for_every_heartbeat(stage: Stage) -> Play:
    victim, table = writer(stage), Table(stage, 100_000, amount=AMOUNT, note=NOTE)
    yield None

    yield queueing(stage, victim, heartbeats(stage, table), *WAL_WAITS)


@fault("commit_contention", settings=DURABLE)
def every_commit_sends_a_notification(stage: Stage) -> Play:
    """Transactions that notify commit one at a time, under a lock that they hold through the flush."""
    channel = stage.names.plain()
    victim, table = writer(stage, f" RETURNING pg_notify('{channel}', '')"), Table(stage, 100_000, amount=AMOUNT)
    yield None

    update = heartbeats(stage, table, f" RETURNING pg_notify('{channel}', {table.key}::text)")
    yield queueing(stage, victim, update, "object")


@fault("commit_contention", settings=DURABLE)
def every_commit_waits_for_a_standby(stage: Stage) -> Play:
    """The standby keeps up. It is the number of round trips that hurts."""
    table = Table(stage, 30_000, amount=AMOUNT)
    stage.standby(name := stage.names.plain())
    stage.admin(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
    stage.admin("SELECT pg_reload_conf()")
    wait_for(lambda: stage.admin("SELECT sync_state = 'sync' FROM pg_stat_replication"))
    victim = writer(stage)
    yield None

    yield queueing(stage, victim, heartbeats(stage, table), "SyncRep", *WAL_WAITS)


@fault("commit_contention", settings={"fsync": "on"}, batch="blind_3")
def notifying_commits_go_in_single_file(stage: Stage) -> Play:
    """Each status update now notifies. A commit that does so holds one server-wide lock until its WAL is flushed."""
    calls = Table(stage, 50_000, amount=AMOUNT, moment=MOMENT)
    update = f"UPDATE {calls} SET {calls.moment} = now() WHERE {calls.key} = "
    channel = stage.names.plain()
    notifying = f"RETURNING pg_notify('{channel}', {calls.key}::text)"
    traffic = Traffic(stage, f"{update}%s", one_of(calls.rows), clients=1)
    suffers = dragged(traffic)
    yield None
    traffic.deploy(f"{update}%s {notifying}")
    stage.pgbench(
        f"\\set k random(1, {calls.rows})\n{update}:k {notifying}", "--client=40", "--jobs=2", "--protocol=prepared"
    )
    yield Truth(
        lambda: waiting_for_lock(stage, "wait_event = 'object'") >= 8 and suffers(),
        (stage.query("pg_notify", calls.name),),
        harms=(KILLING,),
    )
