"""The same faults on a small catalog and on a large one."""

import json
import statistics
import time
from datetime import datetime

from benchmarks.footprint.setup import STATEMENTS, TABLES, Daemon, catalog_of
from tests import faults
from tests.harness import Database, alert_body, command, wait_for

RUNS = 7
_FAULTS = {"blocking_session": faults.lock_queue, "missing_index": faults.missing_index}


def _by_the_service(daemon: Daemon, kind: str) -> float:
    """From an alert's post to its stored cause, with no debounce."""
    time.sleep(1)
    posted_at = time.time()
    (number,) = daemon.http("/webhook", alert_body(f"Slow{time.time_ns()}"))[1]["incidents"]
    wait_for(lambda: daemon.log.read_text().count(f"Incident {number}: "))
    incident = daemon.http(f"/api/v1/incidents/{number}")[1]
    assert kind in [cause["kind"] for cause in incident["causes"]]
    daemon.http(f"/api/v1/incidents/{number}/close", b"{}")
    return datetime.fromisoformat(incident["diagnosed_at"]).timestamp() - posted_at


def _after_a_migration(db: Database, daemon: Daemon, kind: str) -> float:
    db.run(f"ALTER TABLE t1 ADD note_{time.time_ns()} text")
    return _by_the_service(daemon, kind)


def _by_the_command(db: Database, daemon: Daemon, kind: str) -> tuple[float, float]:
    """With an empty state folder: the whole command with its 5 s watch, and its search alone."""
    began, state_dir = time.monotonic(), daemon.state_dir.with_name(f"cold{time.time_ns()}")
    incident = json.loads(command("diagnose", "--dsn", db.dsn, "--state-dir", state_dir, "--json").stdout)
    assert kind in [cause["kind"] for cause in incident["causes"]]
    return time.monotonic() - began, incident["diagnosis_seconds"]


def _measure(tables: int, statements: int) -> dict[str, float]:
    medians = {}
    with catalog_of(tables, statements) as db, Daemon({"prod": db.dsn}, "[search]\ndebounce = 0") as daemon:
        for kind, fault in _FAULTS.items():
            made = fault(db)
            wait_for(lambda: kind in [one["kind"] for found in daemon.incidents(1) for one in found["causes"]], 120)  # noqa: B023
            daemon.http(f"/api/v1/incidents/{daemon.incidents(1)[0]['id']}/close", b"{}")
            medians[f"{kind}, service"] = statistics.median(_by_the_service(daemon, kind) for _ in range(RUNS))
            medians[f"{kind}, service, after a migration"] = statistics.median(
                _after_a_migration(db, daemon, kind) for _ in range(RUNS)
            )
            whole, search = zip(*(_by_the_command(db, daemon, kind) for _ in range(3)), strict=True)
            medians[f"{kind}, command"] = statistics.median(whole)
            medians[f"{kind}, its search"] = statistics.median(search)
            if kind == "blocking_session":
                made.holder.close()
    return medians


def by_catalog_size() -> None:
    small, large = _measure(100, 100), _measure(TABLES, STATEMENTS)
    for case, seconds in small.items():
        print(f"{case}: {seconds:.2f} s at 100 tables, {large[case]:.2f} s at {TABLES:,}: {large[case] / seconds:.2f}x")
