"""A server is only called healthy when what was asked about was measured, and is fine."""

import pytest

from monitor.alerting.alerts import parse_body
from monitor.collectors import base
from monitor.signals import Metric
from profiler.symptoms.alert_topics import metrics_that_answer
from profiler.symptoms.coverage import measures_every_rule
from reports.markdown import render_report
from tests.harness import QUICK, alert_body, diagnose, wait_for


def status_after(runtime, name, **labels):
    return diagnose(runtime, watch=0.3, alerts=parse_body(alert_body(name, **labels)))


@pytest.mark.parametrize(
    "name",
    [
        "PgBackRestBackupTooOld",
        "PgbouncerPoolFull",
        "TlsCertificateExpiresSoon",
        "HighLatency",
        "RedisMemoryHigh",
        "KafkaReplicationLag",
        "BackupLockHeld",
        "BackupDiskSpaceLow",
        "PostgresqlNotEnoughConnections",
        "PostgresqlRestarted",
        "ReplicaDown",
        "HostDown",
        "PostgresqlTableNotAutoVacuumed",
        "PostgresHasReplicationSlotUsed",
        "PostgresqlCommitRateLow",
        "Резерв",
    ],
)
def test_a_name_that_only_resembles_a_measurement_has_none(name):
    assert metrics_that_answer(name) == ()


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("PostgresqlTooManyConnections", Metric.CONNECTIONS_USED),
        ("PostgreSQLDown", Metric.SERVER_UP),
        ("postgres_deadlocks", Metric.DEADLOCKS),
        ("PostgresXidWarpAround", Metric.FREEZE_OVERDUE),
        ("HostOutOfDiskSpace", Metric.DISK_USED),
    ],
)
def test_a_name_of_the_common_packs_has_one(name, metric):
    assert metrics_that_answer(name) == (metric,)


def test_an_alert_about_a_backup_is_unexplained_and_notifies(db, start_service, receiver):
    chat = receiver()
    service = start_service(
        db, **QUICK | {"search": {"debounce": 0, "min_window": 1}}, notifications=[{"url": chat.url}]
    )

    service.http("/webhook", alert_body("NightlyBackupFailed"))

    (message,) = wait_for(lambda: chat.bodies)
    assert service.incidents()[0].status == "unexplained"
    assert "no metric that matches the alert NightlyBackupFailed" in str(message)
    assert "Ruled out" in str(message) and "LockQueue" in str(message)


def test_an_alert_is_answered_only_by_a_reading_of_its_own_subject(db, open_runtime):
    runtime = open_runtime(db, target={"exclude_databases": ["postgres"]})
    assert status_after(runtime, "PostgresqlTooManyConnections").status == "healthy"
    assert status_after(runtime, "PostgresDeadlocks", datname=db.name).status == "healthy"

    unanswered = {
        "not watched": status_after(runtime, "PostgresDeadlocks", datname="postgres"),
        "disk_used_ratio, which could not": status_after(runtime, "HostOutOfDiskSpace", mountpoint="/mnt/backups"),
        "replication_delay_seconds, which could not": status_after(runtime, "PostgresReplicationLag"),
        "another server or host": status_after(runtime, "HostOutOfMemory", instance="web-7.example.org:9100"),
        "no metric that matches": status_after(runtime, "PostgresqlTooManyDeadTuples", relname="big"),
    }
    for _ in range(3):
        db.session("BEGIN")
    unanswered["may be right: idle_transactions was 3"] = status_after(runtime, "PostgresIdleInTransaction")

    for reason, incident in unanswered.items():
        assert incident.status == "unexplained"
        assert reason in " ".join(incident.description.unchecked)


def test_with_no_alert_a_denied_reading_prevents_it_and_a_missing_log_does_not(
    db, new_database, open_runtime, tmp_path
):
    runtime = open_runtime(db, target={"log_path": str(tmp_path / "nowhere")})
    calm = diagnose(runtime, watch=0.3)
    assert (calm.status, "ErrorStorm" in calm.description.ruled_out) == ("healthy", False)
    assert measures_every_rule(runtime.handlers["prod"].watcher)

    closed = new_database()
    closed.run(f"REVOKE CONNECT ON DATABASE {closed.name} FROM PUBLIC")
    db.run("REVOKE SELECT ON pg_replication_slots FROM PUBLIC; REVOKE pg_read_all_data FROM pgmedic", role="postgres")
    db.callback(db.run, "GRANT pg_read_all_data TO pgmedic", role="postgres")
    blind = diagnose(runtime, watch=0.3)

    assert status_after(runtime, "PostgresqlSequenceExhaustion").status == "unexplained"
    report = render_report(blind)
    assert blind.status == "unexplained"
    assert "SlotRetainsWal could not be taken" in report and f"database {closed.name} could not be read" in report
    assert not measures_every_rule(runtime.handlers["prod"].watcher)
    assert "SlotRetainsWal" not in blind.description.ruled_out


def test_a_one_off_diagnosis_reads_every_database(db, new_database, open_runtime, monkeypatch):
    monkeypatch.setattr(base, "ROUND_SECONDS", 0)
    for _ in range(4):
        new_database()

    assert diagnose(open_runtime(db), watch=0).status == "healthy"


@pytest.mark.slow
def test_an_alert_about_another_pod_of_the_cluster_is_not_answered_by_this_one(db, open_runtime):
    runtime = open_runtime(db, target={"managed_by": "cloudnativepg"})

    statuses = [
        status_after(runtime, "PostgresqlTooManyConnections", pod="shop-2", instance=f"{address}:9187").status
        for address in ("127.0.0.1", "10.42.0.7")
    ]

    assert statuses == ["healthy", "unexplained"]
