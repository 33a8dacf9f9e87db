"""How long `daemon diagnose` takes to trace wrong data over five views to a source of ten million rows."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.servers.cluster import APPLICATION_ROLE, WATCHING_ROLE, Cluster

ROWS, BATCH, RUNS = 10_000_000, 100_000, 3
CULPRIT = "column:public.events.amount"

_ROWS = """
    INSERT INTO events
    SELECT n, 1 + n % 1000, CASE WHEN n % 11 = 0 THEN 'void' ELSE 'paid' END,
           (5 + (hashint8(n) & 32767) / 100.0) * {factor}, timestamptz '2025-01-01' + n * interval '3 s'
    FROM generate_series({first}::bigint, {last}) AS n"""
_PIPELINE = """
    CREATE TABLE shops AS SELECT n AS id, n % 7 AS region FROM generate_series(1, 1000) AS n;
    CREATE TABLE events (id bigint PRIMARY KEY, shop_id int, state text, amount numeric(12, 2), at timestamptz);
    CREATE VIEW typed AS SELECT id AS event_id, shop_id, state, amount, at FROM events;
    CREATE VIEW paid AS SELECT * FROM typed WHERE state = 'paid';
    CREATE VIEW placed AS SELECT p.*, s.region FROM paid AS p JOIN shops AS s ON s.id = p.shop_id;
    CREATE VIEW regional AS
        SELECT at::date AS day, region, count(*) AS sales, sum(amount) AS revenue FROM placed GROUP BY 1, 2;
    CREATE VIEW daily AS SELECT day, sum(sales) AS sales, sum(revenue) AS revenue FROM regional GROUP BY 1"""
_CONFIG = """
    [[targets]]
    name = "big"
    dsn = "{dsn}"
    [[targets.checks]]
    name = "plausible"
    sql = "SELECT day FROM daily WHERE revenue / sales NOT BETWEEN 100 AND 250"
"""


def _diagnose(config: Path, state: Path) -> tuple[float, list[str]]:
    began = time.monotonic()
    command = [sys.executable, "-m", "daemon", "diagnose", "--json", "--config", str(config), "--state-dir", str(state)]
    causes = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["causes"]
    return time.monotonic() - began, [cause["object"] for cause in causes if cause["certainty"] == "confirmed"]


def main() -> None:
    with Cluster(postgres_bin(print)) as cluster, tempfile.TemporaryDirectory() as name:
        cluster.add_database("big")
        (config := Path(name, "pgmedic.toml")).write_text(_CONFIG.format(dsn=cluster.dsn("big", WATCHING_ROLE)))
        with cluster.connect("big", APPLICATION_ROLE) as connection:
            for statement in (_PIPELINE, _ROWS.format(factor=1, first=1, last=ROWS - BATCH), "VACUUM ANALYZE"):
                connection.execute(statement)
            print(f"healthy: {_diagnose(config, Path(name, 'warm'))[0]:.1f} s")
            connection.execute(_ROWS.format(factor=100, first=ROWS - BATCH + 1, last=ROWS))
        for mode in ("warm", "cold"):
            runs = [_diagnose(config, Path(name, mode if mode == "warm" else f"cold{run}")) for run in range(RUNS)]
            seconds, right = [took for took, _ in runs], sum(found == [CULPRIT] for _, found in runs)
            print(f"{mode}: median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s, {right} right")


if __name__ == "__main__":
    main()
