"""Verified means measured better, with nothing else worse."""

import pytest

from daemon.remedy.side_effects import Timings
from monitor.errors import Refused
from monitor.workload.statements import StatementCounters
from reports.markdown import render_report
from tests import faults
from tests.harness import QUICK, act, command, diagnose, named, wait_for


def fix_of(incident):
    return incident.causes[0].fix


def pace(milliseconds, blocks=10, calls=50):
    return Timings(
        [
            StatementCounters("1", "d", "r", calls, calls * ms / 1000, calls, calls * blocks, 0, 0, 0, 0)
            for ms in milliseconds
        ]
    )


@pytest.mark.parametrize(
    ("before", "after", "is_worse"),
    [
        (pace([5, 5.1, 4.9]), pace([6, 6.1, 5.9], blocks=14), True),
        (pace([5, 5.1, 4.9]), pace([5.4, 5.4, 5.4], blocks=14), False),
        (pace([5, 9, 3]), pace([6, 11, 4], blocks=14), False),
        (pace([5, 5.1, 4.9]), pace([7, 7.1, 6.9]), False),
        (pace([5, 5.1, 4.9]), pace([20, 21, 19]), True),
        (pace([0.02] * 3), pace([0.03] * 3, blocks=14), False),
        (pace([0.02] * 3, calls=9000), pace([0.03] * 3, blocks=14, calls=9000), True),
    ],
    ids=["a fifth", "under a tenth", "noise", "a busy host", "fourfold", "unfelt", "felt in all"],
)
def test_what_counts_as_worse(before, after, is_worse):
    assert after.is_worse_than(before, span=3) is is_worse


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_an_index_that_makes_writes_worse_is_taken_back_until_a_person_accepts_that(db, open_runtime):
    db.run(f"""{faults.ORDERS}; CREATE SEQUENCE ids START 1000000;
               CREATE FUNCTION digest(text) RETURNS text IMMUTABLE
               LANGUAGE plpgsql AS 'BEGIN RETURN md5(md5($1)); END'""")
    db.load("SELECT * FROM orders WHERE digest(note) = %s", lambda chance: [str(chance.random())], clients=1, pause=0.5)
    insert = "INSERT INTO orders SELECT nextval('ids'), 0, random() FROM generate_series(1, 100)"
    db.load(insert, clients=1, pause=0.05)
    runtime = open_runtime(db)

    incident = diagnose(runtime, watch=3, apply="all")

    assert (fix_of(incident).outcome, incident.causes[0].certainty, db.indexes()) == ("undone", "confirmed", [])
    assert "times as fast. But query:" in fix_of(incident).result
    (priced,) = incident.causes[0].other_fixes
    with pytest.raises(Refused, match=f"approve fix {priced.id}"):
        act(runtime, "approve", incident, fix_id=fix_of(incident).id)
    accepted = fix_of(act(runtime, "approve", incident, fix_id=priced.id))
    assert (accepted.outcome, "Its side effect was accepted" in accepted.result) == ("verified", True)


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_a_queue_that_forms_again_behind_a_new_pid_has_not_cleared(db, open_runtime):
    db.run("CREATE TABLE accounts (id int)")
    db.session("BEGIN", "LOCK accounts", application="migrate")
    for _ in range(3):
        db.in_background(lambda: db.load("SELECT * FROM accounts", clients=1))
    faults.let_queue_age(db)
    runtime = open_runtime(db)
    incident = diagnose(runtime, watch=0.5)

    successor = db.session("SET idle_in_transaction_session_timeout = '9s'", application="migrate")

    def come_back():
        # By then the readers have prepared their statement, and wait with a query id that they lacked before.
        calls = """SELECT FROM pg_stat_statements JOIN pg_database AS d ON d.oid = dbid
                   WHERE datname = current_database() AND query = 'SELECT * FROM accounts' AND calls > 30"""
        wait_for(lambda: successor.execute(calls).rowcount)
        successor.execute("BEGIN; LOCK accounts")

    db.in_background(come_back)
    ended = act(runtime, "approve", incident).cause(1).fix

    assert (ended.outcome, ended.after) == ("unchanged", "3 sessions waiting")


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_load_that_stops_in_the_middle_of_the_measurement_verifies_nothing(db, open_runtime):
    load = faults.missing_index(db)
    runtime = open_runtime(db, fixes={"verify_within": 3})
    incident = diagnose(runtime)
    writer = db.session("BEGIN", "UPDATE orders SET note = '' WHERE id = 1")

    def stop_the_load():
        wait_for(lambda: db.ask("SELECT count(*) FROM pg_stat_progress_create_index"))
        load.stop()
        writer.execute("COMMIT")

    db.in_background(stop_the_load)
    fix = fix_of(act(runtime, "approve", incident))

    assert (fix.outcome, "calls)" in fix.before, fix.after, len(db.indexes())) == ("undone", True, "no calls", 0)
    assert "could not be checked" in fix.result


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_an_index_from_the_teams_own_migration_is_verified_with_no_fixing_role(db, start_service):
    faults.missing_index(db)
    sections = QUICK | {"monitor": QUICK["monitor"] | {"catalog_interval": 2}}
    service = start_service(db, target={"admin_dsn": None}, **sections)
    service.wait_for(lambda incident: incident.fixes)

    db.run("CREATE INDEX CONCURRENTLY theirs ON orders (customer, id)")

    incident = service.wait_for(lambda incident: incident.fixes[0].outcome != "proposed")
    assert (fix_of(incident).outcome, fix_of(incident).is_foreign) == ("verified", True)
    assert "Somebody else applied it: public.theirs was built." in render_report(incident)
    with pytest.raises(Refused, match="pgmedic does not undo it"):
        act(service.runtime, "undo", incident)


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_a_cause_that_a_lock_queue_was_hiding_is_found_and_fixed_next(db, open_runtime):
    db.run(faults.ORDERS)
    holder = db.session("BEGIN", "LOCK orders", application="migrate")
    db.in_background(
        lambda: db.load("SELECT * FROM orders WHERE customer = %s", lambda c: [c.randrange(999)], clients=4)
    )
    faults.let_queue_age(db)
    pid = holder.info.backend_pid

    incident = diagnose(open_runtime(db), apply="all")

    outcomes = {(cause.number, cause.object): cause.fix.outcome for cause in incident.causes}
    assert outcomes == {(1, f"session:{pid}"): "verified", (2, "table:public.orders"): "verified"}
    assert incident.status == "resolved"


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_a_fix_that_does_not_help_gives_way_to_the_next(db, open_runtime):
    db.run("CREATE TABLE accounts (id int)")
    stubborn = """DO $$ BEGIN LOCK accounts;
                  LOOP BEGIN PERFORM pg_sleep(9); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$"""
    holder = db.running(stubborn, waits_for="Timeout")
    for _ in range(3):
        db.running("SELECT * FROM accounts")
    faults.let_queue_age(db)

    (cause,) = diagnose(open_runtime(db), watch=0.5, apply="all").causes

    assert [(fix.action.signal, fix.outcome) for fix in cause.fixes] == [
        ("terminate", "verified"),
        ("cancel", "unchanged"),
    ]
    assert not db.is_connected(holder)


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_a_rejected_cause_is_searched_without_and_never_fixed_automatically_again(db, open_runtime, config_file):
    faults.stale_statistics(db)
    runtime = open_runtime(db)
    incident = diagnose(runtime)

    for cause in incident.causes:
        done = command("reject", incident.id, cause.number, "--reason", "we freeze these", "--config", config_file())
        assert (done.returncode, "was rejected: we freeze these" in done.stdout) == (0, True)
    searched = runtime.store.get(incident.id)
    again = diagnose(runtime, apply="all")

    assert searched.diagnosed_at > incident.diagnosed_at
    assert "stale_statistics" not in [cause.kind for cause in searched.causes if cause.is_active]
    assert sorted(named(again)) == sorted(named(incident))
    assert {(fix.outcome, "rejected before: we freeze these" in fix.held) for fix in again.fixes} == {
        ("proposed", True)
    }
