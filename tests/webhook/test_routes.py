import base64
import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import alert_body, wait_for

FORM = "application/x-www-form-urlencoded"
GRAFANA = {
    "version": "1",
    "orgId": 1,
    "status": "firing",
    "truncatedAlerts": 3,
    "alerts": [
        {
            "status": "firing",
            "labels": {"alertname": "Slow", "severity": "CRIT"},
            "startsAt": "2026-01-31T04:02:11.123456789+01:00",
            "endsAt": "0001-01-01T00:00:00Z",
            "fingerprint": "ab12",
            "values": {"B": 4.5},
        },
        {"status": "resolved", "labels": {"alertname": "Locks"}, "startsAt": "2026-01-31T03:01:00Z"},
    ],
}


@pytest.fixture
def service(db, start_service):
    return start_service(db)


def test_a_grafana_body_is_stored_before_it_is_answered(service):
    status, answer = service.http("/webhook", json.dumps(GRAFANA).encode(), method="PUT")

    assert (status, answer) == (200, {"accepted": 2, "incidents": ["1", "2"]})
    (locks,), (slow,) = (incident.alerts for incident in service.incidents())
    assert (slow.starts_at, slow.ends_at) == (datetime(2026, 1, 31, 3, 2, 11, 123456, UTC), None)
    assert (slow.severity, slow.fingerprint, locks.status) == ("critical", "ab12", "resolved")


def test_a_bad_body_is_refused_with_what_to_do(service):
    for body in (b"", b"{", b"[]", b'{"alerts": [{}]}', b'{"alerts": [{"labels": []}]}', b"[" * 100_000, b"\xff\xfe"):
        status, answer = service.http("/webhook", body)
        assert status == 400
        assert "send Alertmanager's JSON" in answer["error"]

    assert service.http("/webhook", b" " * (8 * 2**20 + 1))[0] == 413
    assert service.incidents() == []


def test_an_alert_that_cannot_be_stored_is_not_acknowledged(service, state_dir):
    with closing(sqlite3.connect(state_dir / "incidents.db", isolation_level=None)) as db:
        db.execute("CREATE TRIGGER no_room BEFORE INSERT ON alerts BEGIN SELECT raise(FAIL, 'disk is full'); END")
        assert service.http("/webhook", alert_body())[0] == 503
        assert service.incidents() == []
        db.execute("DROP TRIGGER no_room")

    assert service.http("/webhook", alert_body())[0] == 200


def test_incidents_are_paged_newest_first(service):
    for year in (2020, 2021, 2022):
        service.http("/webhook", alert_body(f"Alert{year}", datetime(year, 1, 1, tzinfo=UTC)))

    first = service.http("/api/v1/incidents?limit=2")[1]
    second = service.http(first["next"])[1]

    assert [[incident["id"] for incident in page["incidents"]] for page in (first, second)] == [["3", "2"], ["1"]]
    assert second["next"] is None
    assert service.http("/api/v1/incidents/2")[1]["alerts"][0]["name"] == "Alert2021"
    assert service.http("/api/v1/incidents/2/report.md")[1].startswith("# ")
    assert [service.http(f"/api/v1/incidents{rest}")[0] for rest in ("/9", "?limit=-1")] == [404, 400]


def test_a_token_guards_all_but_the_probes(db, start_service):
    service = start_service(db, server={"listen": "127.0.0.1:0", "token": "open-sesame"})
    basic = base64.b64encode(b"anyone:open-sesame").decode()

    for path, body in (("/", None), ("/api/v1/incidents", None), ("/webhook", alert_body())):
        given = ("", "Bearer wrong", "Bearer open-sesame", f"Basic {basic}")
        assert [service.http(path, body, headers={"Authorization": one})[0] for one in given] == [401, 401, 200, 200]
    assert [service.http(path)[0] for path in ("/metrics", "/healthz", "/readyz")] == [200, 200, 200]


def test_alerts_go_to_the_target_that_they_match(db, start_service):
    targets = [{"name": name, "dsn": db.dsn, "match": {"instance": f"{name}:9187"}} for name in ("a", "b")]
    service = start_service(db, targets=targets)

    for instance in ("b:9187", "c:9187"):
        service.http("/webhook", alert_body(instance=instance))

    assert [incident.target for incident in service.incidents()] == ["(unmatched)", "b"]


def test_metrics_cover_the_database_and_the_host(db, start_service):
    service = start_service(db, monitor={"counters_interval": 0.2})
    wanted = {"connections", "commits_per_second", "statement_load", "wal_bytes_per_second", "dead_rows"}
    wanted |= {"timed_checkpoints_per_second", "host_cpu_ratio", "host_memory_ratio", "disk_used_ratio"}

    def families():
        return {family.name: family for family in text_string_to_metric_families(service.http("/metrics")[1])}

    wait_for(lambda: {f"pgmedic_{name}" for name in wanted} <= families().keys())
    assert {sample.value for sample in families()["pgmedic_collector_failures"].samples} == {0}


def test_another_site_can_neither_read_nor_act(service):
    service.http("/webhook", alert_body())
    token = re.search(r'name="form_token" value="(\w+)"', service.http("/incidents/1")[1])[1]

    def note(form_token, **headers):
        body = urlencode({"form_token": form_token, "text": "Mine."}).encode()
        return service.http("/incidents/1/note", body, headers={"Content-Type": FORM, **headers})

    assert service.http("/api/v1/incidents", headers={"Host": "rebound.example.org", "Authorization": ""})[0] == 401
    assert service.http("/webhook", alert_body(), headers={"Origin": "https://example.org"})[0] == 403
    assert service.http("/api/v1/incidents/1/ack", b"", headers={"Sec-Fetch-Site": "same-site"})[0] == 403
    assert [note(token, Origin="null")[0], note("guessed")[0]] == [403, 403]
    assert "Mine." in note("guessed")[1]
    assert not service.incidents()[0].handling
    assert note(token, Origin=service.service.url)[0] == 200
    assert [one.text for one in service.incidents()[0].handling] == ["Mine."]
