"""The service, when its own folder or its own process lets it down."""

import json
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPException
from pathlib import Path

import pytest

from tests import faults
from tests.harness import QUICK, QUICK_TOML, alert_body, command, wait_for, wait_for_reads

pytestmark = pytest.mark.slow


def incidents_of(service):
    return service.http("/api/v1/incidents")[1]["incidents"]


def wait_for_incident(service, condition):
    return wait_for(lambda: next(filter(condition, incidents_of(service)), None))


@pytest.fixture
def small_disk(stack, state_dir):
    state_dir.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", state_dir], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted here")
    stack.callback(subprocess.run, ["umount", "-l", state_dir])
    return state_dir


def test_on_a_full_disk_it_refuses_alerts_tells_from_memory_and_recovers(small_disk, db, start_service, receiver):
    hook = receiver()
    running = start_service(db, fixes={"apply": "all"}, notifications=[{"url": hook.url}], **QUICK)
    wait_for_reads(running.watcher)
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(2**23))

    def is_refused():
        status, answer = running.http("/webhook", alert_body("Outside", status="resolved"))
        return status == 503 and "free space" in answer["error"]

    wait_for(is_refused)
    holder = faults.lock_queue(db).holder_pid
    told = wait_for(lambda: [message for message in hook.bodies if f"pid {holder}" in message["message"]])
    assert "Not recorded, and no fix can run" in told[0]["message"]
    assert db.is_connected(holder)
    assert [running.http(path)[0] for path in ("/metrics", "/api/v1/incidents", "/")] == [200] * 3
    wait_for(lambda: running.http("/readyz") == (503, "pgmedic's own alerts do not arrive\n"))
    freed_at = datetime.now(UTC)

    (small_disk / "filler").unlink()

    running.wait_for(lambda incident: "verified" in [fix.outcome for fix in incident.fixes])
    assert running.http("/webhook", alert_body("Outside", status="resolved"))[0] == 200
    wait_for(lambda: not running.watcher.target.history.gaps())
    with closing(sqlite3.connect(small_disk / "history.db")) as stored:
        times = [at for (at,) in stored.execute("SELECT at FROM samples WHERE stream = 'sessions' ORDER BY at")]
    assert any(freed_at.timestamp() - 2 < at < freed_at.timestamp() for at in times)
    wait_for(lambda: any("Resolved" in one["title"] and "Not recorded" in one["message"] for one in hook.bodies))


@pytest.mark.parametrize("name", ["incidents.db", "history.db"])
@pytest.mark.parametrize("spoiled", [slice(0, 100), slice(8192, None)], ids=["header", "pages"])
def test_a_damaged_store_is_set_aside_and_reported(db, state_dir, name, spoiled):
    options = ["--dsn", db.dsn, "--state-dir", state_dir]
    assert command("diagnose", *options, "--watch", "0.2").returncode == 0
    content, first_report = (
        bytearray((state_dir / name).read_bytes()),
        (state_dir / "reports/incident-1.md").read_text(),
    )
    content[spoiled] = b"\xa5" * len(content[spoiled])
    (state_dir / name).write_bytes(content)
    if name == "incidents.db":
        assert "is damaged" in command("incidents", "--state-dir", state_dir).stderr

    diagnosed = command("diagnose", *options, "--watch", "0.2", "--json")

    (aside,) = state_dir.glob(f"{name}.damaged-*Z")
    assert aside.read_bytes() == content
    assert diagnosed.returncode == 0, diagnosed.stderr
    assert aside.name in " ".join(json.loads(diagnosed.stdout)["blind_spots"])
    assert "damaged" in command("doctor", *options).stdout
    assert (state_dir / "reports/incident-1.md").read_text() == first_report
    assert ("paused" in command("journal", "--state-dir", state_dir).stdout) == (name == "incidents.db")


def test_damage_under_a_running_service_loses_no_alert_that_still_fires(db, start_service, state_dir):
    running = start_service(db, **QUICK)
    faults.lock_queue(db)
    first = running.wait_for_cause("blocking_session")
    wait_for(running.runtime.store.report_path(first.id).exists)
    with running.runtime.store.file.read() as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        subprocess.run(
            ["dd", "if=/dev/zero", f"of={state_dir}/incidents.db", "bs=4096", "seek=2", "count=30", "conv=notrunc"],
            check=True,
            capture_output=True,
        )
        store.execute("PRAGMA shrink_memory")

    wait_for(lambda: running.runtime.store.file.renewals)

    assert int(running.wait_for_cause("blocking_session").id) > int(first.id)
    assert "damaged" in running.http("/api/v1/targets")[1]["paused_by"]


def test_a_second_service_leaves_the_folder_to_the_first(db, run_service, state_dir):
    first = run_service("--dsn", db.dsn)

    second = command("run", "--dsn", db.dsn, "--state-dir", state_dir, "--listen", "127.0.0.1:0")

    assert second.returncode == 2
    assert f"pid {first.pid}" in second.stderr
    assert first.http("/webhook", alert_body())[0] == 200


def test_kills_in_a_storm_lose_no_alert_and_count_none_twice(db, run_service, config_file):
    config, began = config_file(QUICK_TOML), datetime.now(UTC)
    holder, services = faults.lock_queue(db).holder_pid, [run_service("--config", config)]
    waiting, acknowledged = iter(range(1000)), []

    def send():
        """As Alertmanager does: again, until it is answered."""
        for number in waiting:
            body = alert_body(f"Storm{number % 7}", began, relname=f"t{number}")

            def is_taken(body=body):
                with suppress(OSError, HTTPException):
                    return services[-1].http("/webhook", body)[0] == 200

            wait_for(is_taken)
            acknowledged.append(number)

    senders = [threading.Thread(target=send) for _ in range(4)]
    for sender in senders:
        sender.start()
    for count in (150, 450, 800):
        wait_for(lambda count=count: len(acknowledged) >= count)
        services[-1].kill()
        services[-1].wait()
        services.append(run_service("--config", config))
    for sender in senders:
        sender.join()

    wait_for_incident(services[-1], lambda found: f"session:{holder}" in [cause["object"] for cause in found["causes"]])
    incidents = incidents_of(services[-1])
    stored = [alert["labels"]["relname"] for one in incidents for alert in one["alerts"] if "Storm" in alert["name"]]
    assert sorted(stored) == sorted(f"t{number}" for number in range(1000))
    homes = [name for one in incidents for name in {alert["name"] for alert in one["alerts"]} if "Storm" in name]
    assert sorted(homes) == [f"Storm{number}" for number in range(7)]


@pytest.mark.parametrize("step", ["-1h", "+1h"])
def test_it_keeps_watching_when_the_clock_is_set(db, run_service, config_file, tmp_path, step):
    if not (library := [str(one) for one in Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")]):
        pytest.skip("install libfaketime")
    (clock := tmp_path / "clock").write_text("+0")
    faking = {"FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    service = run_service("--config", config_file(QUICK_TOML), env=faking | {"LD_PRELOAD": library[0]})
    wait_for(lambda: "pgmedic_commits" in service.http("/metrics")[1])

    clock.with_name("next").write_text(step)
    clock.with_name("next").replace(clock)
    wait_for(lambda: "The clock was set" in service.log.read_text())
    queue = faults.lock_queue(db)

    incident = wait_for_incident(service, lambda found: found["causes"])
    assert [cause["object"] for cause in incident["causes"]] == [f"session:{queue.holder_pid}"]
    queue.holder.close()
    wait_for_incident(service, lambda found: found["status"] == "resolved")
    assert len(incidents_of(service)) == 1


def test_a_reload_on_a_full_disk_is_refused_and_the_service_lives_on(small_disk, db, run_service):
    service = run_service("--dsn", db.dsn)
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(2**23))

    service.send_signal(signal.SIGHUP)

    wait_for(lambda: "The old configuration stays in use" in service.log.read_text())
    assert service.http("/healthz")[0] == 200
