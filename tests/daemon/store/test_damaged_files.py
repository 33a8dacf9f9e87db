"""The stores and the schedules, when their files or the clock let them down."""

import sqlite3
import time
from contextlib import closing, suppress

import pytest

from daemon.store.incidents import IncidentStore
from daemon.store.retention import prune
from monitor.alerting.rules import RuleEngine, configured_rules
from monitor.config import HistoryConfig
from monitor.errors import StoreError
from monitor.history import sqlite
from monitor.history.store import HistoryFile, Stream
from monitor.signals import Metric, Reading
from tests.harness import command
from tests.stored_incidents import END, send

DAY = 86400


def test_history_goes_on_in_memory_while_another_program_locks_its_file(stack, state_dir, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_SECONDS", 0.05)
    file = stack.enter_context(closing(HistoryFile(state_dir / "history.db", HistoryConfig())))
    history, stream, now = file.of("prod"), Stream("numbers", int), time.time() - 60
    other = stack.enter_context(closing(sqlite3.connect(state_dir / "history.db", isolation_level=None)))
    other.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreError):
        history.append(stream, now, 1)

    history.append(stream, now + 1, 2)
    file.retry_disk()

    assert history.latest(stream) == (now + 1, 2)
    other.execute("ROLLBACK")
    file.retry_disk()
    assert other.execute("SELECT at FROM samples").fetchall() == [(now + 1,)]


def test_an_emptied_store_overwrites_no_report_and_pauses_fixes(state_dir):
    with closing(IncidentStore(state_dir, holds_lock=True)) as store:
        store.save_report(store.get(first := send(store, "Slow", time.time())))
    (state_dir / "incidents.db").write_bytes(b"")

    with closing(IncidentStore(state_dir, holds_lock=True)) as store:
        assert int(send(store, "Slow", time.time())) > int(first)
        assert store.journal.paused_by()


def test_a_renewal_that_fails_is_finished_before_the_next_use(stack, state_dir):
    attempts = []

    def begin_anew(file):
        attempts.append(file)
        if len(attempts) < 3:
            raise StoreError("No room.")

    file = sqlite.SqliteFile(state_dir / "a.db", ["CREATE TABLE t (n)"], durable=False, on_renewal=begin_anew)
    stack.callback(file.close)
    damage = sqlite3.DatabaseError()
    damage.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    with suppress(StoreError), file.read():
        raise damage

    with pytest.raises(StoreError, match="No room"), file.write():
        pass
    with file.write() as db:
        db.execute("INSERT INTO t VALUES (1)")

    assert (file.renewals, len(sqlite.damaged_files_in(state_dir))) == (1, 1)


def test_after_the_clock_is_set_back_an_old_incident_takes_no_new_alert_and_stays_due():
    store, now = IncidentStore(None), time.time()
    first = send(store, "Slow", now + DAY)

    store.follow_clock(-DAY)

    assert store.queue.take("prod", now)[0] == first
    assert send(store, "Other", now + 3600) != first


@pytest.mark.parametrize("step", [-DAY, DAY])
def test_a_rule_waits_as_long_as_before_when_the_clock_is_set(step):
    engine, down = RuleEngine("prod", configured_rules({})), [Reading(Metric.SERVER_UP, 0)]
    hold, now = next(rule.hold for rule in engine.rules if rule.name == "ServerDown"), time.time()
    engine.observe([Metric.SERVER_UP], down, now)

    engine.shift(step)

    fired = [len(engine.observe([Metric.SERVER_UP], down, now + step + hold + more)) for more in (-0.5, 0.5)]
    assert fired == [0, 1]


def test_a_command_leaves_the_services_incidents_alone(stack, state_dir):
    store, now = stack.enter_context(closing(IncidentStore(state_dir))), time.time()
    for hours in (3, 2, 1):
        store.record(send(store, f"Slow{hours}", now - 3600 * hours), END)

    prune(store, HistoryConfig(max_incidents=1), now, is_service=False)
    assert len(store.newest(9)) == 3
    prune(store, HistoryConfig(max_incidents=1), now)
    assert len(store.newest(9)) == 1


def test_a_report_that_cannot_be_saved_is_still_printed(db, state_dir):
    state_dir.mkdir()
    (state_dir / "reports").touch()

    result = command("diagnose", "--dsn", db.dsn, "--state-dir", state_dir, "--watch", "0.2")

    assert result.returncode in (0, 1, 4)
    assert result.stdout.startswith("# ")
    assert "Cannot write" in result.stderr and "Saved as" not in result.stderr
