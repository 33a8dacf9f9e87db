import os
import time
from contextlib import closing, suppress

import psycopg
import pytest

from monitor.collectors.log import LOG, LogCollector
from monitor.logs.follow import LogFollower, log_files
from monitor.logs.parse import parse_log
from tests.harness import wait_for

FORMS = {
    "stderr": {},
    "Debian's prefix": {"log_line_prefix": "%m [%p] %q%u@%d ", "log_timezone": "Asia/Kolkata"},
    "a long prefix": {"log_line_prefix": "%t [%p]: [%l-1] user=%u,db=%d,app=%a,client=%h,state=%e "},
    "csvlog": {"log_destination": "csvlog"},
    "jsonlog": {"log_destination": "stderr,jsonlog"},
}


def fail(db, table):
    with suppress(psycopg.errors.UndefinedTable):
        db.run(f'SELECT 1,\n  "a,""b" FROM {table}')


def errors_seen(watcher):
    watcher.collect(LogCollector)
    batches = watcher.target.history.read(LOG, 0, time.time())
    return [entry for _, entries in batches for entry in entries if entry.is_error]


@pytest.mark.parametrize("settings", FORMS.values(), ids=FORMS)
@pytest.mark.slow
def test_the_servers_log_is_found_and_followed_through_rotation(db, own_cluster, new_database, open_runtime, settings):
    if "jsonlog" in settings.get("log_destination", "") and db.ask("SHOW server_version_num") < "15":
        pytest.skip("jsonlog came in PostgreSQL 15")
    db = new_database(on=own_cluster(**settings))
    watcher = open_runtime(db).handlers["prod"].watcher
    watcher.collect()
    first_file = db.ask("SELECT pg_current_logfile()")

    fail(db, "before")
    wait_for(lambda: db.ask("SELECT pg_rotate_logfile()") and db.ask("SELECT pg_current_logfile()") != first_file)
    fail(db, "after")

    wait_for(lambda: len(errors_seen(watcher)) >= 2)
    before, after = errors_seen(watcher)
    assert [entry.message.partition(" at ")[0] for entry in (before, after)] == [
        f'relation "{name}" does not exist' for name in ("before", "after")
    ]
    assert after.statement == 'SELECT 1,\n  "a,""b" FROM after'
    assert abs(after.at - time.time()) < 60
    assert not [spot for spot in watcher.blind_spots() if " log" in spot]


@pytest.mark.parametrize(("content", "advice"), [(None, "correct log_path"), ("GET / 200\n", "this server's own log")])
def test_a_log_that_is_missing_or_foreign_is_a_blind_spot(db, open_runtime, tmp_path, content, advice):
    if content:
        (tmp_path / "x.log").write_text(content)
    watcher = open_runtime(db, target={"log_path": str(tmp_path / "x.log")}).handlers["prod"].watcher

    watcher.collect()

    assert [spot for spot in watcher.blind_spots() if advice in spot]


def test_every_file_is_read_when_the_log_rotates_several_times_between_two_reads(tmp_path):
    def write(number):
        with (file := tmp_path / f"postgresql-{number}.log").open("a") as opened:
            opened.write(f"in file {number}\n")
        os.utime(file, (number, number))

    def read():
        *older, newest = log_files(str(tmp_path), "stderr")
        return "".join(chunk.text for chunk in follower.read(newest, older)).split()[2::3]

    with closing(LogFollower()) as follower:
        write(1), write(2)
        assert read() == ["2"]
        write(2), write(3), write(4), write(5)
        assert (read(), read()) == (["2", "3", "4", "5"], [])


def test_logrotate_loses_and_repeats_no_line(tmp_path):
    path = tmp_path / "server.log"

    def append(to, text):
        with to.open("a") as file:
            file.write(text)

    with closing(LogFollower()) as follower:

        def read():
            return "".join(chunk.text for chunk in follower.read(*log_files(str(path), "stderr")))

        append(path, "one\ntw")
        assert read() == "one\n"
        append(path, "o\n")
        append(path.rename(tmp_path / "server.log.1"), "three\n")
        append(path, "four\n")
        assert read() == "two\nthree\nfour\n"
        path.write_text("five, after a truncation\n")
        assert (read(), read()) == ("five, after a truncation\n", "")


def test_what_the_archiver_prints_gives_its_reason_and_is_no_gap():
    prefix = "2026-01-01 00:00:00.000 UTC [7] "
    lines = [
        "2026-01-01 00:00:00.000 P00   INFO: archive-push command begin 2.45: --repo1-s3-key=hunter2",
        "ERROR: [104]: archive-push command encountered error(s):",
        "       repo1: [FileWriteError] unable to write '/backups/archive/main/1': [28] No space left on device",
        f"{prefix}LOG:  archive command failed with exit code 104",
        "INFO: 2026/01/01 00:00:00.123456 Files will be uploaded to storage: default",
        "what some other program printed",
    ]

    parsed = parse_log("\n".join(lines) + "\n", ".log", {}, 0)

    assert [entry.context for entry in parsed.entries] == ["No space left on device, for /backups/archive/main/1"]
    assert (parsed.lines_parsed, parsed.lines) == (1, 2)
