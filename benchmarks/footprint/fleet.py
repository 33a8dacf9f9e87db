"""One daemon, twenty clusters, and one of them frozen."""

import sqlite3
import time
from contextlib import ExitStack, closing

from benchmarks.footprint.setup import Daemon, cpu_seconds, resident_megabytes
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.servers.cluster import Cluster
from tests import faults
from tests.harness import Database, frozen, processes_of, wait_for

TARGETS, SECONDS = 20, 60
_LONGEST_GAP = """
    SELECT max(gap) FROM (SELECT at - lag(at) OVER (PARTITION BY target ORDER BY at) AS gap FROM samples
                          WHERE stream = 'sessions' AND target <> 'db0' AND at > ?)"""


def _measure(name: str, daemon: Daemon, victim: Database) -> None:
    since, spent = time.time(), cpu_seconds(daemon.process)
    time.sleep(SECONDS)
    share, onset = (cpu_seconds(daemon.process) - spent) / SECONDS, time.monotonic()
    holder = faults.lock_queue(victim).holder_pid
    wait_for(lambda: daemon.blames(f"session:{holder}"))
    took = time.monotonic() - onset
    with closing(sqlite3.connect(daemon.state_dir / "history.db")) as history:
        (gap,) = history.execute(_LONGEST_GAP, (since,)).fetchone()
    print(f"{name}: {share:.1%} of a core, {resident_megabytes(daemon.process):.0f} MB")
    print(f"  the others' longest gap between samples {gap:.2f} s; onset to a named blocker {took:.1f} s")


def twenty_targets() -> None:
    with ExitStack() as stack:
        clusters = [
            stack.enter_context(Cluster(postgres_bin(print), {"shared_buffers": "16MB"})) for _ in range(TARGETS)
        ]
        dbs = [stack.enter_context(Database(cluster, "shop")) for cluster in clusters]
        daemon = stack.enter_context(Daemon({f"db{number}": db.dsn for number, db in enumerate(dbs)}))
        time.sleep(10)
        _measure("all well", daemon, dbs[1])
        with frozen(*processes_of(clusters[0])):
            _measure("one frozen", daemon, dbs[2])
