"""Whether memory and the state folder stop growing."""

import sqlite3
import threading
import time
from contextlib import closing

import psutil

from benchmarks.footprint.setup import Daemon, catalog_of, megabytes_in, resident_megabytes
from daemon.incidents.intake import file_alerts
from daemon.service.runtime import Runtime
from daemon.store.retention import prune
from monitor.alerting.alerts import parse_body
from reports.events import Event
from tests import faults
from tests.harness import Database, alert_body, configure, diagnose, wait_for

SOAK_MINUTES, REPORT_MINUTES = 30, 5
# Bounds that half an hour reaches. The defaults would take weeks, which `simulated_month` covers.
_TIGHT = '[history]\nmax_age = "5m"\nmax_incidents = 3'
DAYS, HOUR, RECORDED_SECONDS, INCIDENTS_AN_HOUR = 30, 3600, 60, 4


def _one_incident(db: Database, daemon: Daemon, is_lock: bool) -> None:
    if is_lock:
        queue = faults.lock_queue(db)
        end, culprit = queue.holder.close, f"session:{queue.holder_pid}"
    else:
        db.run(faults.ORDERS)
        end = db.load("SELECT * FROM orders WHERE customer = 7", clients=1, pause=0.02).stop
        culprit = "table:public.orders"

    def newest() -> dict:
        return next(iter(daemon.incidents(1)), {"status": "", "causes": []})

    wait_for(
        lambda: newest()["status"] == "diagnosed" and culprit in [one["object"] for one in newest()["causes"]], 180
    )
    end()
    wait_for(lambda: newest()["status"] == "resolved", 180)
    for path in ("/", "/metrics", f"/incidents/{newest()['id']}"):
        assert daemon.http(path)[0] == 200
    daemon.http(f"/api/v1/incidents/{newest()['id']}/close", b"{}")
    db.run("DROP TABLE IF EXISTS accounts, orders")
    db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name IN ('web', 'migrate')")


def soak() -> None:
    """Lock queues, and each third time a missing index, one after another."""
    with catalog_of(1000, 1000) as db, Daemon({"prod": db.dsn}, _TIGHT) as daemon:
        began, incidents, process = time.monotonic(), 0, daemon.process
        for minutes in range(REPORT_MINUTES, SOAK_MINUTES + 1, REPORT_MINUTES):
            while time.monotonic() - began < 60 * minutes:
                _one_incident(db, daemon, is_lock=incidents % 3 > 0)
                incidents += 1
            sizes = f"{resident_megabytes(process):.0f} MB resident, {megabytes_in(daemon.state_dir):.1f} MB stored"
            print(f"{minutes} min, {incidents} incidents: {sizes}, {process.num_fds()} open files", flush=True)
        print(f"failures in its log: {daemon.log.read_text().count('Traceback')}")


def simulated_month() -> None:
    """A real minute's samples and a real incident are stored again and again, under the default retention.

    No collector runs meanwhile, so the memory is that of the stores and their upkeep alone.
    """
    with catalog_of(1000, 1000) as db, Daemon({"prod": db.dsn}) as daemon:
        time.sleep(10)
        since = time.time()
        time.sleep(RECORDED_SECONDS)
        with closing(sqlite3.connect(daemon.state_dir / "history.db")) as recorded:
            of_a_minute = "SELECT stream, at - ?1, body FROM samples WHERE at BETWEEN ?1 AND ?1 + ?2"
            samples = recorded.execute(of_a_minute, (since, RECORDED_SECONDS)).fetchall()
        daemon.process.terminate()
        faults.missing_index(db)
        state_dir = daemon.state_dir.with_name("month")
        with closing(Runtime(configure(db, state_dir), None, threading.Event())) as runtime:
            first = diagnose(runtime, watch=3)
            _live_through_a_month(runtime, samples, first)
            last = diagnose(runtime, watch=3)
        assert last.causes
        print(f"a diagnosis took {first.diagnosis_seconds:.2f} s before, and {last.diagnosis_seconds:.2f} s after")


def _live_through_a_month(runtime: Runtime, samples: list[tuple], template) -> None:
    store, folder, start = runtime.store, runtime.config.state_dir, time.time() - DAYS * 24 * HOUR
    with closing(sqlite3.connect(folder / "history.db")) as history:
        with history:
            history.execute("DELETE FROM samples")
        for hour in range(1, DAYS * 24 + 1):
            now = start + hour * HOUR
            minutes = range(int(now) - HOUR, int(now), RECORDED_SECONDS)
            with history:
                rows = ((stream, minute + at, body) for minute in minutes for stream, at, body in samples)
                history.executemany("INSERT INTO samples VALUES ('prod', ?, ?, ?)", rows)
            for part in range(INCIDENTS_AN_HOUR):
                (number,) = file_alerts(store, [("prod", parse_body(alert_body())[0])], 0, now - 900 * (3 - part))
                with store.edit(number) as incident:
                    vars(incident).update(vars(template), id=number, events=incident.events)
                    incident.add(*template.events, Event(type="end"))
                store.save_report(incident)
            runtime.history.trim(now)
            prune(store, runtime.config.history, now)
            if hour % (5 * 24) == 0:
                memory = resident_megabytes(psutil.Process())
                print(f"day {hour // 24}: {megabytes_in(folder):.0f} MB stored, {memory:.0f} MB resident", flush=True)
