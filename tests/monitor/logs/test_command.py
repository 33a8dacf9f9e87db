"""log_command, with real commands that print a real server's log."""

import signal
import time
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import psycopg
import pytest

from daemon.config import validate_config
from monitor.errors import UsageError
from monitor.logs import command, repeats
from monitor.logs.server_text import Form, ServerText
from monitor.signals import Metric
from tests.harness import server_log, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(command, "FIRST_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(command, "POLL_SECONDS", 0.05)


def fail(db, table):
    with suppress(psycopg.Error):
        db.run(f"TABLE {table}")
    wait_for(lambda: f"TABLE {table}" in server_log(db.cluster))


def wait_for_runs(runs, count):
    before = runs.read_text().count("\n")
    wait_for(lambda: runs.read_text().count("\n") > before + count)


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_old_entries_are_recorded_once_and_only_new_ones_are_counted(db, watch_log, tmp_path):
    fail(db, "earlier")
    failed_at, runs = time.time(), tmp_path / "runs"
    runs.touch()
    wait_for(lambda: time.time() > failed_at + 1)
    log = watch_log(db, log_command=f"cat {db.cluster.data_dir}/log/*; echo >> {runs}")

    for table in ("first", "second"):
        fail(db, table)
        wait_for_runs(runs, 3)
        log.read()

    assert [one.statement for one in log.errors()] == ["TABLE earlier", "TABLE first", "TABLE second"]
    assert (log.counted, log.gaps) == (2, "")


def test_more_entries_than_are_remembered_are_not_counted_twice(db, watch_log, tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "ENTRIES_REMEMBERED", 100)
    file, runs, start = tmp_path / "printed", tmp_path / "runs", time.time() + 60
    file.touch(), runs.touch()
    log = watch_log(db, log_command=f"cat {file}; echo >> {runs}")
    times = (datetime.fromtimestamp(start + number / 1000, UTC) for number in range(20_000))
    lines = [f"{at:%F %T}.{at.microsecond // 1000:03} UTC [7] ERROR:  division by zero\n" for at in times]

    # The last line comes twice, as when one session has the same error twice in a millisecond.
    for printed in (lines, [*lines, lines[-1]]):
        (tmp_path / "next").write_text("".join(printed))
        (tmp_path / "next").rename(file)
        wait_for_runs(runs, 2)
        log.read()
        assert log.counted == len(printed)


def test_the_old_entries_of_a_new_primary_are_not_counted(monkeypatch):
    seen, started = repeats.RepeatFilter(), time.time()
    monkeypatch.setattr(time, "time", lambda: started + 7200)
    old, new = (f"{started + seconds:.3f} ERROR:  division by zero\n" for seconds in (3600, 7201))

    seen.expect_repeats(is_other_server=True)

    assert seen.split(ServerText(old + new, Form(".log")), {}, time.monotonic()) == (old, new)


def test_a_failure_is_a_blind_spot_until_the_command_works(db, watch_log, tmp_path, caplog):
    allowed, runs = tmp_path / "allowed", tmp_path / "runs"
    refusal = "echo 'Forbidden: X-Amz-Signature=hunter2' >&2; exit 3"
    follow = f"tail -n 99 -F {db.cluster.data_dir}/log/*"
    log = watch_log(db, log_command=f"date +%s.%N >> {runs}; [ -e {allowed} ] || {{ {refusal}; }}; {follow}")

    wait_for(lambda: runs.exists() and len(runs.read_text().split()) >= 5)
    assert {Metric.LOG_ERRORS, Metric.CRASHES}.isdisjoint(log.read())
    assert "log_command exited with status 3" in log.gaps
    assert (caplog.text.count("may not read the log"), "hunter2" in caplog.text + log.gaps) == (1, False)
    starts = list(map(float, runs.read_text().split()))
    assert starts[4] - starts[3] >= 8 * command.FIRST_PAUSE_SECONDS

    fail(db, "meanwhile")
    allowed.touch()
    wait_for(log.errors)
    assert (log.counted, log.gaps) == (1, "")


def test_a_command_that_prints_nothing_gives_no_zero(db, watch_log):
    log = watch_log(db, log_command="sleep 600")

    assert log.read() == {}
    assert "No entry of this server" in log.gaps


def test_the_command_and_its_children_end_with_the_watcher(db, watch_log, tmp_path):
    pids = tmp_path / "pids"
    log = watch_log(db, log_command=f"trap '' TERM; sleep 600 & echo $$ $! > {pids}; wait")
    wait_for(lambda: pids.exists() and pids.read_text())

    log.watcher.close()

    wait_for(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()), 5)


def test_a_reload_and_a_stop_end_the_command(db, run_service, config_file, tmp_path):
    (pids := tmp_path / "pids").touch()
    service = run_service("--config", config_file(f"log_command = 'sleep 600 & echo $! >> {pids}; wait'"))
    wait_for(pids.read_text)

    service.send_signal(signal.SIGHUP)
    wait_for(lambda: len(pids.read_text().split()) == 2)
    first, second = map(int, pids.read_text().split())
    assert (is_gone(first), is_gone(second)) == (True, False)

    service.terminate()
    service.wait()
    wait_for(lambda: is_gone(second), 5)


def test_the_command_is_started_again_when_the_dsn_leads_to_a_new_server(
    own_cluster, new_database, watch_log, tmp_path
):
    db, runs = new_database(on=own_cluster()), tmp_path / "runs"
    log = watch_log(db, log_command=f"echo >> {runs}; sleep 600")
    wait_for(runs.exists)

    db.cluster.stop()
    db.cluster.start()
    log.watcher.collect()

    wait_for(lambda: runs.read_text() == "\n\n")


def test_a_target_has_one_source_for_its_log():
    target = {"name": "prod", "dsn": "host=127.0.0.1 port=1", "log_path": "a.log", "log_command": "true"}
    with pytest.raises(UsageError, match="only one of log_path, log_command and log_fdw"):
        validate_config({"targets": [target]}, "the test")
