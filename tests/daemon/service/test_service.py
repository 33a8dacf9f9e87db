import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from monitor.collectors.statements import StatementCollector
from tests import faults
from tests.harness import QUICK, alert_body, named, wait_for

TOKEN = {"Authorization": "Bearer open-sesame"}
GUARDED = {"listen": "127.0.0.1:0", "token": "open-sesame"}


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (faults.lock_queue, "blocking_session"),
        pytest.param(faults.missing_index, "missing_index", marks=pytest.mark.slow),
        pytest.param(faults.stale_statistics, "stale_statistics", marks=pytest.mark.slow),
    ],
)
def test_a_fault_is_noticed_explained_fixed_and_verified_automatically(db, start_service, fault, kind):
    fault(db)
    service = start_service(db, **QUICK, fixes={"apply": "all"}, server=GUARDED)

    incident = service.wait_for(lambda incident: incident.status == "resolved")

    assert (incident.causes[0].kind, incident.causes[0].fix.outcome) == (kind, "verified")
    assert {alert.is_own for alert in incident.alerts} == {True}
    assert "pgmedic_alerts_received_total 0.0" not in service.http("/metrics")[1]
    wait_for(lambda: "**Fix (verified):**" in service.runtime.store.report_path(incident.id).read_text())
    service.wait_for(lambda incident: {alert.status for alert in incident.alerts} == {"resolved"})
    assert len(service.incidents()) == 1


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_a_busy_but_healthy_server_opens_no_incident(db, bin_dir, start_service, stack):
    pgbench, dsn = bin_dir / "pgbench", db.cluster.dsn(db.name, "app")
    subprocess.run([pgbench, "--initialize", "--quiet", "--scale=8", dsn], check=True, capture_output=True)
    service = start_service(db, monitor={"counters_interval": 2})
    load = stack.enter_context(subprocess.Popen([pgbench, "--client=8", "--time=600", dsn], stderr=subprocess.DEVNULL))
    stack.callback(load.terminate)
    wait_for(lambda: db.ask("SELECT count(*) FROM pgbench_history") > 100)
    history, began = service.runtime.handlers["prod"].watcher.target.history, time.time()

    # Longer than any default rule's `for`.
    wait_for(lambda: (history.latest(StatementCollector.stream()) or [0])[0] > began + 22)

    assert load.poll() is None
    assert service.incidents() == []
    service.http("/webhook", alert_body("DatabaseSlow"))
    incident = service.wait_for(lambda incident: incident.diagnosed_at)
    assert (incident.status, incident.causes) == ("healthy", [])


@pytest.mark.slow
def test_a_lock_queue_under_a_day_old_alert_gets_its_own_incident(db, start_service):
    service = start_service(db, **QUICK)
    old = alert_body("DiskFillingUp", datetime.now(UTC) - timedelta(days=1))
    (old_id,) = service.http("/webhook", old)[1]["incidents"]
    service.wait_for(lambda incident: incident.diagnosed_at)

    queue = faults.lock_queue(db)
    incident = service.wait_for(lambda incident: incident.causes)

    assert incident.id != old_id
    assert named(incident) == [("blocking_session", f"session:{queue.holder_pid}")]
    assert [alert.name for alert in incident.alerts] == ["LockQueue"]
    assert service.http("/webhook", old)[1]["incidents"] == [old_id]


def test_a_late_alert_is_explained_from_history_and_only_advice_is_offered(db, start_service):
    service = start_service(db, **QUICK | {"rules": {"LockQueue": {"enabled": False}}}, fixes={"apply": "all"})
    began, queue = datetime.now(UTC), faults.lock_queue(db)
    faults.let_queue_age(db)
    queue.holder.execute("COMMIT")
    watcher = service.runtime.handlers["prod"].watcher
    wait_for(lambda: not watcher.sessions_now().queues)

    service.http("/webhook", alert_body("TooManyLocks", began))

    incident = service.wait_for(lambda incident: incident.causes)
    assert named(incident) == [("blocking_session", f"session:{queue.holder_pid}")]
    assert (incident.causes[0].is_healed, [fix.risk for fix in incident.fixes]) == (True, ["manual"])


@pytest.mark.slow
def test_an_incident_resolves_when_somebody_else_ends_its_cause(db, start_service):
    service = start_service(db, **QUICK)
    queue = faults.lock_queue(db)
    service.wait_for(lambda incident: incident.status == "diagnosed")

    queue.holder.execute("COMMIT")

    incident = service.wait_for(lambda incident: incident.status == "resolved")
    assert (incident.causes[0].is_healed, incident.causes[0].fix.outcome) == (True, "proposed")


@pytest.mark.slow
def test_a_fix_is_approved_and_undone_over_http(db, start_service):
    faults.missing_index(db)
    service = start_service(db, **QUICK, server=GUARDED)
    incident = service.wait_for(lambda incident: incident.causes)
    cause = f"/api/v1/incidents/{incident.id}/causes/1"
    assert db.indexes() == []

    assert service.http(f"{cause}/approve", b'{"fix": "stale"}', headers=TOKEN)[0] == 409
    assert service.http(f"{cause}/approve", b"", headers=TOKEN)[0] in (200, 202)
    service.wait_for(lambda incident: incident.status == "resolved")
    assert len(db.indexes()) == 1

    assert service.http(f"{cause}/undo", b"", headers=TOKEN)[0] in (200, 202)
    service.wait_for(lambda incident: incident.causes[0].fix.outcome == "undone")
    assert db.indexes() == []


@pytest.mark.slow
def test_a_rejected_cause_stays_listed_and_its_fix_never_runs(db, start_service):
    faults.missing_index(db)
    service = start_service(db, **QUICK, server=GUARDED)
    cause = f"/api/v1/incidents/{service.wait_for(lambda incident: incident.causes).id}/causes/1"

    service.http(f"{cause}/reject", b'{"reason": "the table is going away"}', headers=TOKEN)

    incident = service.wait_for(lambda incident: len(incident.causes) == 2)
    assert [(cause.number, cause.kind, cause.certainty) for cause in incident.causes if cause.is_active] == [
        (2, "other", "suspected")
    ]
    assert "the table is going away" in incident.cause(1).rejection
    assert service.http(f"{cause}/approve", b"", headers=TOKEN)[0] == 409


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["restart", "crash"])
@pytest.mark.slow
def test_the_service_outlives_the_database(own_cluster, new_database, start_service, how):
    db = new_database(on=own_cluster())
    service = start_service(db, **QUICK)
    assert service.http("/readyz")[0] == 200

    db.cluster.stop(how)
    wait_for(lambda: service.http("/readyz")[0] == 503)
    assert service.http("/healthz")[0] == 200
    assert 'pgmedic_server_up{target="prod"} 0.0' in service.http("/metrics")[1]
    db.cluster.start()
    wait_for(lambda: service.http("/readyz")[0] == 200)

    faults.missing_index(db)
    service.wait_for(lambda incident: ("missing_index", "table:public.orders") in named(incident))


def test_it_keeps_two_connections_and_lets_other_databases_be_dropped(db, new_database, start_service):
    other = new_database()
    service = start_service(db, monitor={"counters_interval": 0.1})
    ours = "SELECT array_agg(datname) FROM pg_stat_activity WHERE application_name = 'pgmedic'"

    wait_for(lambda: db.ask(ours) == [db.name, db.name])
    db.run(f"DROP DATABASE {other.name}", role="postgres")

    assert service.http("/readyz")[0] == 200


def test_the_service_starts_without_the_libraries_that_only_a_diagnosis_needs():
    code = "import sys, daemon.service.supervisor; print(*sorted({'networkx', 'openai'} & set(sys.modules)))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
