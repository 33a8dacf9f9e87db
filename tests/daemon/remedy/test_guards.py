from datetime import UTC, datetime

import pytest

from daemon.config import validate_config
from daemon.replay.servers.cluster import Standby
from daemon.silences.weekly_window import WeeklyWindow
from monitor.errors import Refused, UsageError
from monitor.workload.protection import protects_data
from reports.markdown import render_report
from tests import faults
from tests.harness import QUICK, Database, act, command, diagnose, wait_for

NEVER = [{"days": [], "start": "01:00", "end": "02:00"}]


def fix_of(incident):
    return incident.causes[0].fix


@pytest.mark.parametrize(
    ("moment", "is_inside"),
    [
        ("2026-03-07T21:59Z", False),
        ("2026-03-07T22:00Z", True),
        ("2026-03-08T03:59Z", True),
        ("2026-03-08T22:30Z", False),
        ("2026-07-04T21:00Z", True),
    ],
)
def test_a_window_follows_its_zone_past_midnight(moment, is_inside):
    window = WeeklyWindow(days=["Saturday"], start="23:00", end="5:00", zone="Europe/Berlin")

    assert window.contains(datetime.fromisoformat(moment).astimezone(UTC)) is is_inside


@pytest.mark.parametrize(
    ("fixes", "message"),
    [
        ({"kinds": ["missing_indexes"]}, "no cause kind missing_indexes"),
        ({"windows": [{"start": 1, "end": "02:00"}]}, "time of day"),
        ({"windows": [{"start": "01:00", "end": "02:00", "zone": "Berlin"}]}, "zone"),
        ({"windows": [{"start": "01:00", "end": "02:00", "day": "mon"}]}, 'rename it "days"'),
    ],
)
def test_a_mistake_in_a_guard_is_named(fixes, message):
    with pytest.raises(UsageError, match=message):
        validate_config({"fixes": fixes}, "the test")


def test_durability_is_never_a_fix():
    guarded = ["fsync", "synchronous_commit", "synchronous_standby_names", "full_page_writes", "archive_command"]

    assert [name for name in (*guarded, "max_wal_size", "work_mem", "commit_delay") if protects_data(name)] == guarded


@pytest.mark.slow
def test_what_is_protected_or_not_allowed_is_advice(db, open_runtime):
    faults.missing_index(db)

    for fixes, reason in [
        ({"protected_tables": ["ORD*"]}, "public.orders is in fixes.protected_tables"),
        ({"kinds": ["stale_statistics"]}, "missing_index is not in fixes.kinds"),
    ]:
        runtime = open_runtime(db, fixes=fixes)
        incident = diagnose(runtime, apply="all")
        assert (fix_of(incident).risk, reason in fix_of(incident).cost) == ("manual", True)
        with pytest.raises(Refused, match=reason):
            act(runtime, "approve", incident)
    assert db.indexes() == []


@pytest.mark.slow
def test_a_protected_holder_stays_and_the_waiting_migration_goes(db, open_runtime):
    queue = faults.lock_queue(db)
    faults.let_queue_age(db)

    incident = diagnose(open_runtime(db, fixes={"protected_applications": ["report*"]}), watch=0.5, apply="all")

    assert (fix_of(incident).action.pid, fix_of(incident).outcome) == (queue.migration, "verified")
    assert db.is_connected(queue.holder_pid)


def test_a_pid_that_another_blocker_has_got_is_left_alone(db, open_runtime):
    queue = faults.lock_queue(db)
    faults.let_queue_age(db)
    runtime = open_runtime(db)
    incident = diagnose(runtime, watch=0.5)
    # The kernel cannot be asked for a pid, so the record is made to say that this one had an earlier owner.
    with runtime.store.edit(incident.id) as stored:
        fix = fix_of(stored)
        fix.action = fix.action.model_copy(update={"started_at": fix.action.started_at - 60})

    fix = fix_of(act(runtime, "approve", incident))

    assert (fix.outcome, "now belongs to another session" in fix.result) == ("refused", True)
    db.run(fix.action.statements()[0], role="postgres")
    assert db.is_connected(queue.holder_pid)


@pytest.mark.slow
def test_a_commit_that_waits_for_a_standby_is_never_signalled(own_cluster, new_database, open_runtime):
    db = new_database(on=own_cluster(synchronous_standby_names="gone", synchronous_commit="local"))
    db.run("CREATE TABLE accounts AS SELECT 1 AS id")
    committer = db.running("UPDATE accounts SET id = 2", after=["SET synchronous_commit = on"], waits_for="IPC")
    for _ in range(3):
        db.running("UPDATE accounts SET id = 3")
    faults.let_queue_age(db)

    incident = diagnose(open_runtime(db), watch=0.5, apply="all")

    assert incident.causes
    assert [fix for fix in incident.fixes if fix.risk != "manual"] == []
    assert db.ask("SELECT wait_event FROM pg_stat_activity WHERE pid = %s", committer) == "SyncRep"


@pytest.mark.slow
def test_an_approval_does_not_outlive_a_promotion(own_cluster, stack, open_runtime):
    db = stack.enter_context(Database(own_cluster(), "shop"))
    load = faults.missing_index(db)
    standby = stack.enter_context(Standby(db.cluster, {}))
    incident = diagnose(open_runtime(db))
    load.stop()
    after = open_runtime(db, target={"dsn": standby.dsn("shop", "pgmedic"), "admin_dsn": standby.dsn("shop", "fixer")})
    assert fix_of(act(after, "approve", incident)).outcome == "refused"

    db.cluster.stop()
    with standby.connect("shop") as connection:
        connection.execute("SELECT pg_promote()")
        fix = fix_of(act(after, "approve", incident))
        indexes = connection.execute("SELECT count(*) FROM pg_indexes WHERE tablename = 'orders'").fetchone()

    assert (fix.outcome, "promotion" in fix.result, indexes) == ("refused", True, (1,))


@pytest.mark.slow
def test_outside_its_window_a_fix_waits_for_a_person(db, open_runtime):
    faults.stale_statistics(db)
    runtime = open_runtime(db, fixes={"windows": NEVER})

    incident = diagnose(runtime, apply="safe")

    assert fix_of(incident).outcome == "proposed"
    assert "since this is outside fixes.windows" in render_report(incident).partition("\n## ")[0]
    assert fix_of(act(runtime, "approve", incident)).outcome == "verified"


@pytest.mark.slow
def test_a_pause_holds_every_fix_until_resume(db, start_service, state_dir):
    assert command("pause", "--reason", "a migration", "--state-dir", state_dir).returncode == 0
    faults.stale_statistics(db)
    service = start_service(db, fixes={"apply": "safe"}, **QUICK)
    incident = service.wait_for(lambda one: one.fixes and one.fixes[0].held)

    with pytest.raises(Refused, match=r"paused by .* \(a migration\)"):
        act(service.runtime, "approve", incident)
    assert command("resume", "--state-dir", state_dir).returncode == 0

    service.wait_for(lambda one: one.fixes and one.fixes[0].outcome == "verified")
    journal = command("journal", incident.id, "--state-dir", state_dir).stdout
    for said in ("held fixes were paused", 'approved the setting apply = "safe"', "running ANALYZE", "verified"):
        assert said in journal


@pytest.mark.slow
def test_a_pause_stops_a_running_build(db, open_runtime):
    faults.missing_index(db)
    runtime = open_runtime(db)
    incident = diagnose(runtime)
    writer = db.session("BEGIN", "UPDATE orders SET note = '' WHERE id = 1")

    def pause():
        building = "SELECT count(*) FROM pg_stat_progress_create_index WHERE lockers_total > 0"
        wait_for(lambda: db.ask(building))
        runtime.store.journal.pause("a test")
        wait_for(lambda: not db.ask(building))
        writer.execute("COMMIT")

    db.in_background(pause)
    fix = fix_of(act(runtime, "approve", incident))

    assert (fix.outcome, "paused by a test" in fix.result, db.indexes()) == ("failed", True, [])


@pytest.mark.slow
def test_a_recurrence_says_so_and_waits_for_the_cool_down_and_the_rate_limit(db, open_runtime):
    faults.missing_index(db)
    first = diagnose(open_runtime(db), apply="all")
    db.run(fix_of(first).undo[0])

    cooling = diagnose(open_runtime(db), apply="all")
    limited = diagnose(open_runtime(db, fixes={"cool_down": 0, "max_per_hour": 1}), apply="all")

    assert "fixes.cool_down" in fix_of(cooling).held
    assert "fixes.max_per_hour" in fix_of(limited).held
    assert f"1 time, last in [incident {first.id}](incident-{first.id}.md)" in render_report(cooling)
    assert (cooling.causes[0].precedent.outcome, db.indexes()) == ("verified", [])


@pytest.mark.slow
def test_an_index_is_not_built_automatically_just_after_others_were_dropped(db, open_runtime):
    writes = faults.redundant_indexes(db)
    runtime = open_runtime(db, fixes={"cool_down": 0})
    assert fix_of(diagnose(runtime, watch=3, apply="all")).outcome == "verified"
    writes.stop()
    db.run("ANALYZE events")
    db.load("SELECT * FROM events WHERE a = %s", lambda chance: [chance.randrange(1000)])

    incident = diagnose(runtime, apply="all")

    assert "would reverse a fix to the indexes of public.events" in fix_of(incident).held


@pytest.mark.slow
def test_a_build_needs_room(db, open_runtime, monkeypatch):
    faults.missing_index(db)
    runtime = open_runtime(db)
    incident = diagnose(runtime)
    monkeypatch.setattr("daemon.remedy.actions.index_work.SPARE_BYTES", 2**60)

    fix = fix_of(act(runtime, "approve", incident))

    assert (fix.outcome, "make room first" in fix.result, db.indexes()) == ("refused", True, [])
