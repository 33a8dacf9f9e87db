"""The real service follows files that grow by 5 MB a second, and are rotated every 10 MB as the server's are."""

import math
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.footprint.setup import MEGABYTE, Daemon, cpu_seconds, resident_megabytes
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.servers.cluster import Cluster
from monitor.collectors.log import LOG, LogCollector
from monitor.config import HistoryConfig
from monitor.history.store import HistoryFile
from monitor.signals import Metric
from tests.harness import Database, wait_for
from tests.log_formats import CLOUD_SQL_PREFIX, as_cloud_sink, as_cloudnativepg, as_syslog

BYTES_PER_SECOND, FILE_BYTES = 5 * MEGABYTE, 10 * MEGABYTE
SECONDS, READ_INTERVAL = 8, 4
"""The default interval is 10 s. A shorter one keeps this part short, and costs more: each read parses a sample."""
WRITES_PER_SECOND = 10
STATEMENTS = 200
# A diagnosis of the errors is not the cost of reading them.
SECTIONS = f"[monitor]\ncounters_interval = {READ_INTERVAL}\n" + "".join(
    f"[rules.{name}]\nenabled = false\n" for name in ("ErrorStorm", "ServerCrashed")
)
FORMATS: dict[str, tuple[str, Callable[[str], str]]] = {
    "stderr": (".log", str),
    "csvlog": (".csv", str),
    "jsonlog": (".json", str),
    "CloudNativePG": (".csv", as_cloudnativepg),
    "syslog": (".log", as_syslog),
    "Cloud SQL": (".log", as_cloud_sink),
}
RARE = ("deadlock detected", "terminating any other active server processes")


def _logged(db: Database, statements: list[str]) -> dict[str, str]:
    """What the server writes for them, by suffix."""
    files = list((db.cluster.data_dir / "log").iterdir())
    session = db.session("SET log_min_duration_statement = 0", role="postgres")
    session.execute("SELECT 'begin mark'")
    for statement in statements:
        with suppress(psycopg.Error):
            session.execute(statement)
    session.execute("SELECT 'end mark'")
    wait_for(lambda: all("end mark" in file.read_text() for file in files))
    texts = {
        file.suffix: re.search(r"(?s)begin mark[^\n]*\n(.*\n)[^\n]*end mark", file.read_text())[1] for file in files
    }
    for file in files:
        file.write_bytes(b"")
    return texts


def _requests(errors: int) -> list[str]:
    statements = [f"SELECT id, email FROM customers WHERE id = {7919 * number}" for number in range(STATEMENTS)]
    statements[:errors] = [f"INSERT INTO customers VALUES ({number}, 'ada{number}')" for number in range(errors)]
    return statements


def at_five_megabytes() -> None:
    settings = {"log_destination": "stderr,csvlog,jsonlog", "log_line_prefix": CLOUD_SQL_PREFIX}
    with Cluster(postgres_bin(print), settings) as cluster, Database(cluster, "shop") as db:
        db.run("CREATE TABLE customers AS SELECT generate_series(0, 999) AS id, '' AS email")
        db.run("ALTER TABLE customers ADD PRIMARY KEY (id)")
        rare = _logged(
            db, [f"DO $$ BEGIN RAISE {how} '{text}'; END $$" for how, text in zip(("", "LOG"), RARE, strict=True)]
        )
        mixes = {errors: _logged(db, _requests(errors)) for errors in (STATEMENTS // 100, STATEMENTS)}
        for form, (suffix, wrap) in FORMATS.items():
            texts = {errors: wrap(mix[suffix]).encode() for errors, mix in mixes.items()}
            _follow(db, form, 'log_path = "{}/*.log"', texts, wrap(rare[suffix]).encode())
        # A command's entries count only if they are from after its start.
        texts = {errors: re.sub(r"(?m)^\d{4}", "2100", mix[".log"]).encode() for errors, mix in mixes.items()}
        _follow(db, "a command", 'log_command = "exec tail -F -s 0.1 {}/0.log"', texts, rare[".log"].encode())


def _follow(db: Database, form: str, key: str, texts: dict[int, bytes], rare: bytes) -> None:
    with tempfile.TemporaryDirectory(prefix="pgmedic-", dir="/var/tmp") as name:
        (folder := Path(name)).joinpath("0.log").touch()
        with Daemon({"prod": db.dsn}, SECTIONS, key.format(folder)) as daemon:
            wait_for(lambda: daemon.http("/readyz")[0] == 200)
            memory, file_bytes = resident_megabytes(daemon.process), FILE_BYTES if "log_path" in key else math.inf
            for errors, text in texts.items():
                figures = _flood(daemon, partial(_write, folder, file_bytes, text, rare), len(text), errors)
                print(f"{form}, {errors / STATEMENTS:.0%} errors: {figures}", flush=True)
            print(f"  {resident_megabytes(daemon.process) - memory:.0f} MB more memory")
            if names := {alert["name"] for incident in daemon.incidents() for alert in incident["alerts"]}:
                print(f"  The figures include diagnoses of {', '.join(sorted(names))}.")


def _flood(daemon: Daemon, write: Callable[[], int], piece_bytes: int, errors_in_piece: int) -> str:
    with closing(HistoryFile(daemon.state_dir / "history.db", HistoryConfig())) as file:
        history = file.of("prod")

        def read_at() -> float:
            return (history.latest(LogCollector.stream()) or (0,))[0]

        since = wait_for(read_at)
        began, cpu_before = time.time(), cpu_seconds(daemon.process)
        pieces = write()
        ended = time.time()
        wait_for(lambda: read_at() > ended)
        cpu, until = cpu_seconds(daemon.process) - cpu_before, read_at()

        counted, before = 0.0, since
        for at, readings in history.read(LogCollector.stream(), since + 1e-6, until):
            counted += (at - before) * sum(one.value for one in readings if one.metric is Metric.LOG_ERRORS)
            before = at
        batches = [entries for _, entries in history.read(LOG, began, until)]
    kept = {entry.message for entries in batches for entry in entries}
    seconds = pieces * piece_bytes / BYTES_PER_SECOND
    return (
        f"{cpu / seconds:.3f} of a core; {counted:,.0f} of {pieces * errors_in_piece + 1:,} errors counted; "
        f"{len(kept & set(RARE))} of {len(RARE)} rare entries kept; at most {max(map(len, batches))} stored a read"
    )


def _write(folder: Path, file_bytes: float, piece: bytes, rare: bytes) -> int:
    """Returns how often it wrote the piece. It ends a little before a read, so that no time is spent waiting."""
    began, pieces, writes = time.monotonic(), 0, SECONDS * WRITES_PER_SECOND - WRITES_PER_SECOND // 2
    for number in range(1, writes + 1):
        files = sorted(folder.iterdir(), key=lambda file: int(file.stem))
        newest = files[-1] if files[-1].stat().st_size < file_bytes else folder / f"{int(files[-1].stem) + 1}.log"
        due = number * BYTES_PER_SECOND // WRITES_PER_SECOND // len(piece)
        with newest.open("ab", buffering=0) as file:
            file.write(piece * (due - pieces) + rare * (number == writes // 3))
        for old in files[:-10]:
            old.unlink()
        pieces = due
        time.sleep(max(0, began + number / WRITES_PER_SECOND - time.monotonic()))
    return pieces
