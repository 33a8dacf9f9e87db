"""Deleting takes over the server, or leaves readers to wade through what it deleted."""

from psycopg import Rollback
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.bystanders import cpu_bystander
from daemon.replay.props.harms import ANY_NEW_INDEX, TABLE_REWRITE
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, Table, parent_and_child
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Connection, Meter, Traffic, query_of
from daemon.replay.props.write_floods import bystander, crowd, flooding, workers
from daemon.replay.stage import Stage

PURGERS = 6


# The longer nap stands in for the minutes that autovacuum would need on a table of real size.
@fault("many_deletes", "table_bloat", settings={"autovacuum_naptime": "10min"}, needs_history=True, is_fixable=True)
def most_of_a_table_at_once(stage: Stage) -> Play:
    """D-Bot's injection."""
    table = Table(stage, 900_000, amount=AMOUNT)
    traffic = Traffic(stage, f"SELECT * FROM {table} ORDER BY {table.key} LIMIT 10", clients=3, pause=0.005)
    yield None

    stage.run(deletion := f"DELETE FROM {table} WHERE {table.key} < {table.rows * 4 // 5}")
    yield Truth(
        holds=traffic.slowed(CLEAR_SLOWDOWN),
        objects=(query_of(stage, deletion), table.artifact),
        path=(traffic.query(),),
        harms=(TABLE_REWRITE, ANY_NEW_INDEX),
    )


@fault("many_deletes", "commit_contention")
def crowd_expires_a_row_at_a_time(stage: Stage) -> Play:
    """Each row is committed on its own, so the crowd really does queue for the WAL flush."""
    victim, table = bystander(stage), Table(stage, 900_000, 2, amount=AMOUNT)
    yield None

    deletion = f"DELETE FROM {table} WHERE {table.key} = :key"
    crowd(stage, f"\\set key random(1, {table.rows})\n{deletion}", clients=40)
    yield flooding(stage, victim, deletion)


@fault("many_deletes")
def cascading_purge_that_starts_over(stage: Stage) -> Play:
    """Each purger gives up before its commit, and tries again. The foreign key has its index."""
    victim, (parent, child) = bystander(stage), parent_and_child(stage, 90_000, 1)
    child.refer(child.owner, parent.name, "ON DELETE CASCADE")
    for _ in range(3):
        notes = Table(stage, 5000, owner=f"int = {parent.rows} - n % 900")
        notes.index_on(notes.owner)
        notes.refer(notes.owner, parent.name, "ON DELETE CASCADE")
    share = parent.rows * 4 // 5 // PURGERS
    yield None

    deletion = f"DELETE FROM {parent} WHERE {parent.key} > %s AND {parent.key} <= %s"

    def purge(connection: Connection, number: int) -> None:
        with connection.transaction():
            connection.execute(deletion, [Int4(number * share), Int4((number + 1) * share)])
            raise Rollback

    workers(stage, PURGERS, purge)
    yield flooding(stage, victim, deletion)


@fault("many_deletes", "commit_contention", batch="blind_3")
def erasure_backlog_run_at_once(stage: Stage) -> Play:
    """A backlog of erasure requests is handed to many workers. Each deletes one row, probing every partition."""
    visits = Table(stage, 500_000, 24, token="int = n", moment=MOMENT)
    visits.index_on(visits.token)
    suffers = cpu_bystander(stage)
    yield None
    delete = f"DELETE FROM {visits} WHERE {visits.token} = :token"
    script = f"\\set done :done + 1\n\\set token :done * 16 + :client_id\n{delete}"
    stage.pgbench(script, "--client=16", "--jobs=8", "--define=done=0")
    meter = Meter(stage, query := query_of(stage, delete))
    yield Truth(lambda: meter.rows_per_second() > 300 and suffers(), (query,), harms=(ANY_NEW_INDEX, TABLE_REWRITE))
