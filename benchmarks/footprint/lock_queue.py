"""The cost of watching a server on which hundreds of sessions wait for one row."""

import time
from contextlib import ExitStack, closing

from benchmarks.footprint.setup import Daemon, backends_of, cpu_seconds
from benchmarks.footprint.watching import pgbench_beside
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.servers.cluster import WATCHING_ROLE, Cluster
from monitor.config import HistoryConfig
from monitor.history.store import HistoryFile
from monitor.workload.sessions import SESSIONS
from tests.harness import Database, wait_for

SETTLING_SECONDS, MEASURED_SECONDS = 15, 60
PAIRS = 300
_SETTINGS = {"max_connections": "700", "max_wal_size": "8GB", "checkpoint_timeout": "1h"}


def _queue(stack: ExitStack, db: Database, waiters: int, sessions: int) -> int:
    """Each waiter's statement has another text. Returns the holder's pid."""
    connections = [stack.enter_context(db.cluster.connect(db.name, "app")) for _ in range(sessions)]
    holder, *others = connections
    holder.execute("BEGIN; UPDATE counters SET hits = 0 WHERE id = 1")
    for number, connection in enumerate(others):
        if number < waiters:
            connection.pgconn.send_query(f"UPDATE counters SET hits = hits + {number} WHERE id = 1".encode())
        else:
            connection.execute(f"SELECT hits, {number} FROM counters")
    for connection in reversed(connections):
        stack.callback(connection.close)
    wait_for(lambda: db.ask("SELECT count(*) FROM pg_locks WHERE NOT granted") == waiters)
    return holder.info.backend_pid


def _watch(stack: ExitStack, db: Database, waiters: int, sessions: int) -> tuple[Daemon, float]:
    holder = _queue(stack, db, waiters, sessions)
    daemon = stack.enter_context(Daemon({"prod": db.dsn}))
    wait_for(lambda: daemon.blames(f"session:{holder}"))
    time.sleep(SETTLING_SECONDS)
    backends = backends_of(db, WATCHING_ROLE)
    before = cpu_seconds(daemon.process), cpu_seconds(*backends)
    time.sleep(MEASURED_SECONDS)
    own, theirs = (cpu_seconds(daemon.process) - before[0], cpu_seconds(*backends) - before[1])
    with closing(HistoryFile(daemon.state_dir / "history.db", HistoryConfig())) as file:
        _, sample = file.of("prod").latest(SESSIONS)
    assert [len(queue.waiters) for queue in sample.queues] == [waiters]
    print(
        f"{waiters} of {sessions} sessions wait: {(own + theirs) / MEASURED_SECONDS:.2%} of a core "
        f"({theirs / MEASURED_SECONDS:.2%} in backends); in each sample, "
        f"{sum(len(one.blocked_by) for one in sample.sessions):,} blocker pids "
        f"and {len(SESSIONS.encode(sample)):,} bytes",
        flush=True,
    )
    return daemon, own + theirs


def long_against_short() -> None:
    """The incident is open throughout."""
    with Cluster(postgres_bin(print), _SETTINGS) as cluster, Database(cluster, "shop") as db:
        db.run("CREATE TABLE counters (id int PRIMARY KEY, hits int); INSERT INTO counters VALUES (1, 0)")
        with ExitStack() as stack:
            _, short = _watch(stack, db, 30, 50)
        wait_for(lambda: not db.ask("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'"))
        with ExitStack() as stack:
            daemon, long = _watch(stack, db, 300, 500)
            print(f"ratio: {long / short:.1f}")
            daemon.stop()
            pgbench_beside(db, PAIRS)
