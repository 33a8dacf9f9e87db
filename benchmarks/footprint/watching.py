"""The cost of watching a healthy server."""

import re
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.footprint.setup import (
    STATEMENTS,
    TABLES,
    Daemon,
    backends_of,
    catalog_of,
    cpu_seconds,
    resident_megabytes,
)
from daemon.checkup.routine import DAY_SECONDS
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.servers.cluster import WATCHING_ROLE, Cluster
from monitor.config import MonitorConfig
from tests import faults
from tests.harness import Database, http, wait_for
from tests.prometheus_stack import PrometheusStack

SETTLING_SECONDS, MEASURED_SECONDS, SCRAPE_SECONDS = 20, 1200, 10
"""Long enough for the collectors that rest longest to come round twice."""
MIGRATION_SECONDS = 300
PAIRS, RUN_SECONDS = 400, 0.4
"""Short runs, since a virtual machine's speed drifts within seconds."""
_AT_HALF_THE_PACE = "[monitor]\n" + "".join(
    f"{key} = {2 * getattr(MonitorConfig(), key)}\n"
    for key in ("sessions_interval", "counters_interval", "catalog_interval")
)


def beside_the_exporter() -> None:
    """Both are scraped. Every backend that ends meanwhile is charged to pgmedic.

    A temporary table comes and goes with each scrape, and now and then a table gets a new column. The daily check-up
    runs first, and its cost is spread over a day.
    """
    with catalog_of(TABLES, STATEMENTS) as db, tempfile.TemporaryDirectory() as folder:
        db.cluster.add_role("exporter", "IN ROLE pg_monitor")
        others = set(psutil.Process().children())
        exporter_url = (
            f"http://{PrometheusStack(db, Path(folder)).postgres_exporter(db.cluster.dsn('shop', 'exporter'))}"
        )
        (exporter,) = set(psutil.Process().children()) - others
        daemon = db.enter_context(Daemon({"prod": db.dsn}))
        http(f"{exporter_url}/metrics")
        time.sleep(SETTLING_SECONDS)
        ours, theirs = backends_of(db, WATCHING_ROLE), backends_of(db, "exporter")
        postmaster, observer = ours[0].parent(), db.session(role="postgres")

        def spent() -> list[float]:
            of_ours = cpu_seconds(*ours) + sum(postmaster.cpu_times()[2:4])
            return [cpu_seconds(daemon.process), of_ours, cpu_seconds(exporter), cpu_seconds(*theirs), time.monotonic()]

        unchecked = sum(spent()[:2])
        assert daemon.http("/api/v1/checkup")[0] == 200
        checkup_seconds = sum(spent()[:2]) - unchecked
        before, connections, scrape_at, changes = spent(), 0, time.monotonic(), 0
        while time.monotonic() < before[-1] + MEASURED_SECONDS:
            if time.monotonic() >= scrape_at:
                scrape_at += SCRAPE_SECONDS
                assert http(f"{daemon.url}/metrics")[0] == http(f"{exporter_url}/metrics")[0] == 200
                observer.execute("DISCARD TEMP")
                observer.execute("CREATE TEMP TABLE scratch (id int PRIMARY KEY, note text)")
            if time.monotonic() >= before[-1] + changes * MIGRATION_SECONDS:
                observer.execute(f"ALTER TABLE t{(changes := changes + 1)} ADD note text")
            count = observer.execute("SELECT count(*) FROM pg_stat_activity WHERE usename = %s", [WATCHING_ROLE])
            connections = max(connections, count.fetchone()[0])
            time.sleep(0.1)
        *used, seconds = (after - earlier for after, earlier in zip(spent(), before, strict=True))
        own, backends, their_own, their_backends = (part / seconds for part in used)
        own += checkup_seconds / DAY_SECONDS
        print(f"the check-up: {checkup_seconds:.1f} s of CPU")
        memory, their_memory = resident_megabytes(daemon.process), resident_megabytes(exporter)
        print(f"pgmedic: {own + backends:.2%} of a core ({backends:.2%} in backends), {memory:.0f} MB")
        print(f"connections: at most {connections}; incidents: {len(daemon.incidents())}")
        print(f"exporter: {their_own + their_backends:.2%} ({their_backends:.2%} in backends), {their_memory:.0f} MB")
        print(f"ratio: CPU {(own + backends) / (their_own + their_backends):.2f}, memory {memory / their_memory:.2f}")
        faults.missing_index(db)
        wait_for(lambda: daemon.blames("table:public.orders"), 120)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())
        print(f"peak, with a diagnosis: {int(peak[1]) * 1024 / 1e6:.0f} MB")


def pgbench_throughput() -> None:
    no_checkpoints = {"max_wal_size": "8GB", "checkpoint_timeout": "1h"}
    with Cluster(postgres_bin(print), no_checkpoints) as cluster, Database(cluster, "shop") as db:
        pgbench_beside(db, PAIRS)


def pgbench_beside(db: Database, pair_count: int) -> None:
    """In the order without, with, with, without, so that a drift favours neither. The cores are full.

    One pgbench runs throughout, and the daemon is stopped and continued. What falls due while it is stopped is done in
    its next run. So its intervals are doubled, and it does as much in each second that it runs as with the defaults.
    """
    pgbench, dsn = db.cluster.bin_dir / "pgbench", db.cluster.dsn(db.name, "app")
    subprocess.run([pgbench, "--initialize", "--scale=10", dsn], capture_output=True, check=True)
    options = ["--client=4", "--jobs=2", "--time=3600", dsn]
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon({"prod": db.dsn}, _AT_HALF_THE_PACE))
        stack.callback(stack.enter_context(subprocess.Popen([pgbench, *options], stdout=subprocess.DEVNULL)).kill)
        stack.callback(daemon.process.resume)
        observer = db.session(role="postgres")
        time.sleep(SETTLING_SECONDS)

        def transactions() -> tuple[int, float]:
            found = observer.execute("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint")
            return found.fetchone()[0], time.monotonic()

        def run(is_watched: bool) -> float:
            (daemon.process.resume if is_watched else daemon.process.suspend)()
            first, began = transactions()
            time.sleep(RUN_SECONDS)
            last, ended = transactions()
            return (last - first) / (ended - began)

        processes = [daemon.process, *backends_of(db, WATCHING_ROLE)]
        before = cpu_seconds(*processes)
        pairs = [{watched: run(watched) for watched in (pair % 2 == 1, pair % 2 == 0)} for pair in range(pair_count)]
        share = (cpu_seconds(*processes) - before) / (pair_count * RUN_SECONDS * psutil.cpu_count())
        daemon.process.resume()
        incidents = len(daemon.incidents())
    alone = statistics.fmean(pair[False] for pair in pairs)
    falls = [(pair[False] - pair[True]) / alone for pair in pairs]
    print(f"alone: {alone:.0f} transactions a second")
    error = statistics.stdev(falls) / pair_count**0.5
    print(f"fall when watched: {statistics.fmean(falls):.1%}, standard error {error:.1%}, over {pair_count} pairs")
    print(f"pgmedic and its backends took {share:.1%} of all cores in its runs; incidents: {incidents}")
