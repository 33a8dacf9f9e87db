"""One daemon and a hundred remote servers, each with five weeks of history."""

import os
import random
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.footprint.history import DAY, DAYS, fill_five_weeks
from benchmarks.footprint.setup import MEGABYTE, Daemon, cpu_seconds, resident_megabytes
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.servers.cluster import Copy, Template
from tests import faults
from tests.harness import Database, frozen, processes_of, wait_for

TARGETS, SETTLING_SECONDS, SECONDS = 100, 30, 300
"""Five minutes, so that one roll-up of every target is among them."""
TABLES, SESSIONS_EACH, STATEMENTS_EACH_SECOND = 20, 3, 2
MISSED_SECONDS = 2
"""With a sample every second, a gap this long has lost one."""
_AS_IF_REMOTE = ("unshare", "--user", "--map-current-user", "--pid", "--fork", "--mount-proc")
_GAPS = """
    SELECT count(*), max(gap), count(*) FILTER (WHERE gap >= ?3) FROM (
        SELECT at - lag(at) OVER (PARTITION BY target ORDER BY at) AS gap FROM samples
        WHERE target IN (SELECT target FROM targets WHERE target <> 'db0')
          AND stream = 'sessions' AND at BETWEEN ?1 AND ?2)"""


def _servers(stack: ExitStack) -> list[Database]:
    template = stack.enter_context(Template(postgres_bin(print)))
    settings = {"shared_buffers": "16MB", "autovacuum_naptime": "1h"}
    dbs = [stack.enter_context(Database(stack.enter_context(Copy(template, settings)), "shop")) for _ in range(TARGETS)]
    tables = "".join(
        f"CREATE TABLE t{n} (id serial PRIMARY KEY, hits int); INSERT INTO t{n} VALUES (1, 0);" for n in range(TABLES)
    )
    for db in dbs:
        db.run(tables)
    sessions, is_over = [db.session() for db in dbs for _ in range(SESSIONS_EACH)], []

    def work(chance=random.Random(0)) -> None:  # noqa: B008
        while not is_over:
            table = f"t{chance.randrange(TABLES)}"
            statement = chance.choice((f"TABLE {table}", f"UPDATE {table} SET hits = hits + 1 WHERE id = 1"))
            if (session := chance.choice(sessions)) not in sessions[:SESSIONS_EACH]:  # Its server will be frozen.
                session.execute(statement, prepare=False)
            time.sleep(1 / TARGETS / STATEMENTS_EACH_SECOND)

    dbs[-1].in_background(work)
    stack.callback(is_over.append, True)
    return dbs


def _give_each_five_weeks(path: Path, since: float) -> None:
    fill_five_weeks(path, since, "db1")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000")
        for name in sorted({f"db{number}" for number in range(TARGETS)} - {"db1"}):
            db.execute("INSERT INTO samples SELECT ?, stream, at, body FROM samples WHERE target = 'db1'", (name,))
        db.execute("PRAGMA journal_mode = WAL")
    os.sync()  # Otherwise the service's first checkpoint would write all of it.
    print(f"history: {path.stat().st_size / MEGABYTE / TARGETS:.0f} MB a target", flush=True)


def _measure(name: str, daemon: Daemon, victim: Database, seconds: float) -> None:
    since, spent, written = time.time(), cpu_seconds(daemon.process), daemon.process.io_counters().write_bytes
    time.sleep(seconds)
    share, onset = (cpu_seconds(daemon.process) - spent) / seconds, time.monotonic()
    written = (daemon.process.io_counters().write_bytes - written) / seconds / MEGABYTE
    memory, holder = resident_megabytes(daemon.process), faults.lock_queue(victim).holder_pid
    wait_for(lambda: daemon.blames(f"session:{holder}"))
    took = time.monotonic() - onset
    with closing(sqlite3.connect(daemon.state_dir / "history.db")) as history:
        samples, gap, missed = history.execute(_GAPS, (since, time.time(), MISSED_SECONDS)).fetchone()
    print(f"{name}: {share:.1%} of a core, {memory:.0f} MB, writing {written:.1f} MB/s")
    print(
        f"  {missed} of {samples:,} samples missed, the longest gap {gap:.2f} s; a blocker is named in {took:.1f} s",
        flush=True,
    )


def hundred_targets() -> None:
    """The daemon cannot see the servers' processes. A real minute of one server's samples makes every history."""
    with ExitStack() as stack:
        dbs = _servers(stack)
        dsns = {f"db{number}": db.dsn for number, db in enumerate(dbs)}
        first = stack.enter_context(Daemon(dsns, wrapper=_AS_IF_REMOTE))
        time.sleep(SETTLING_SECONDS)
        since = time.time()
        time.sleep(65)
        first.stop()
        _give_each_five_weeks(first.state_dir / "history.db", since)
        daemon = stack.enter_context(Daemon(dsns, state_dir=first.state_dir, wrapper=_AS_IF_REMOTE))
        time.sleep(3 * SETTLING_SECONDS)
        _measure("all well", daemon, dbs[1], SECONDS)
        with frozen(*processes_of(dbs[0].cluster)):
            _measure("one frozen", daemon, dbs[2], SETTLING_SECONDS)
        oldest = "SELECT (SELECT min(at) FROM samples WHERE target = t.target AND stream = 'sessions') FROM targets t"
        with closing(sqlite3.connect(daemon.state_dir / "history.db")) as history:
            days = [(time.time() - at) / DAY for (at,) in history.execute(oldest)]
        print(f"the shortest history has {min(days):.1f} days of {DAYS}")
