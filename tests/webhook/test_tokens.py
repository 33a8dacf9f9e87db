"""Who is let in, and that pgmedic's own alerts always are."""

import json
import logging
import sqlite3
import stat
from contextlib import closing

import pytest

from daemon.config import validate_config
from monitor.errors import UsageError
from tests.harness import alert_body, command, http, wait_for

LISTEN = {"listen": "127.0.0.1:0"}
ALWAYS = {"metric": "connections", "above": -1}
OFTEN = {"sessions_interval": 0.2, "counters_interval": 0.2}
CLOSED = [
    ("/", None),
    ("/incidents", None),
    ("/incidents/1", None),
    ("/api/v1/targets", None),
    ("/api/v1/incidents", None),
    *((f"/api/v1/incidents/1{part}", None) for part in ("", "/report.md", "/export.html")),
    *((f"/api/v1/incidents/1/{verb}", b'{"text": "Mine."}') for verb in ("ack", "note", "close")),
    *((f"/api/v1/incidents/1/causes/1/{verb}", b"") for verb in ("approve", "undo", "reject")),
    ("/incidents/1/causes/1/approve", b""),
]
MANIFEST = json.dumps({"metadata": {"dbt_schema_version": "v12", "generated_at": "2026-01-31T03:00:00Z"}, "nodes": {}})
INTAKE = [("/webhook", alert_body()), ("/api/v1/dbt/manifest.json", MANIFEST.encode())]


def statuses(running, routes, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return {http(running.service.url + path, body, headers=headers)[0] for path, body in routes}


def own_alerts(running):
    return {alert.name for incident in running.incidents() for alert in incident.alerts if alert.is_own}


def test_with_no_token_set_one_is_made_and_only_the_probes_are_open(db, start_service, state_dir, caplog):
    caplog.set_level(logging.INFO, "daemon")
    running = start_service(db, rules={"Always": ALWAYS}, monitor=OFTEN)

    assert statuses(running, CLOSED + INTAKE) == {401}
    assert statuses(running, [(path, None) for path in ("/metrics", "/healthz", "/readyz")]) == {200}
    token = (state_dir / "token").read_text()
    assert statuses(running, [*INTAKE, ("/api/v1/incidents", None)], token) == {200}
    assert stat.S_IMODE((state_dir / "token").stat().st_mode) == 0o600
    assert (str(state_dir / "token") in caplog.text, token in caplog.text) == (True, False)
    wait_for(lambda: "Always" in own_alerts(running))

    running.service.stop()
    assert statuses(start_service(db), [("/api/v1/incidents", None)], token) == {200}


def test_the_webhooks_token_can_only_post_alerts_and_dbts_files(db, start_service, tmp_path):
    (tmp_path / "for alerts").write_text("for-alerts\r\n", encoding="utf-8-sig")
    running = start_service(db, server=LISTEN | {"token": "for-all", "webhook_token_file": tmp_path / "for alerts"})

    assert statuses(running, INTAKE, "for-alerts") == {200}
    assert statuses(running, CLOSED, "for-alerts") == {403}
    assert running.incidents()[0].handling == []
    assert statuses(running, [*INTAKE, ("/api/v1/incidents/1/ack", b"")], "for-all") == {200}


@pytest.mark.parametrize("key", ["token_file", "webhook_token_file"])
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("# For Alertmanager\nhunter2\n", "a comment or more than one line"),
        ("# Put hunter2 here\n", "a comment or more than one line"),
        ("hunter2€", "a character that HTTP cannot send"),
        ("hunter2" * 50_000, "characters long"),
    ],
    ids=["comment", "only a comment", "euro", "long"],
)
def test_a_token_that_cannot_be_sent_stops_the_start_and_is_not_shown(db, start_service, tmp_path, key, text, problem):
    (tmp_path / "secret").write_text(text)

    with pytest.raises(UsageError, match=problem) as refusal:
        start_service(db, server=LISTEN | {key: tmp_path / "secret"})

    assert f"server.{key}" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_the_two_tokens_must_differ(db, start_service):
    with pytest.raises(UsageError, match="its own value"):
        start_service(db, server=LISTEN | {"token": "same", "webhook_token": "same"})


def test_own_alerts_arrive_with_an_odd_token_a_proxy_and_texts_over_the_limits(
    db, start_service, receiver, monkeypatch
):
    monkeypatch.setenv("http_proxy", (proxy := receiver()).http_url)
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("no_proxy", "")
    rules = {f"Wordy{number}": ALWAYS | {"summary": "word " * 60_000} for number in range(40)}
    check = {"name": "long" * 5000, "sql": "SELECT 1"}

    running = start_service(
        db, server=LISTEN | {"token": "a=b, c"}, rules=rules, monitor=OFTEN, target={"checks": [check]}
    )

    wait_for(lambda: own_alerts(running) >= {*rules, "DataCheckFailed"}, 30)
    assert proxy.attempts == 0


@pytest.mark.parametrize(
    ("raw", "problem"),
    [
        ({"rules": {"LockQueue": {"above": float("nan")}}}, "could never fire"),
        ({"rules": {"R" * 20_000: ALWAYS}}, "a rule has a name of over"),
        ({"targets": [{"name": "t" * 20_000, "dsn": "host=127.0.0.1 port=1"}]}, "a target has a name of over"),
    ],
    ids=["nan", "rule", "target"],
)
def test_a_setting_that_would_silence_a_rule_is_refused(raw, problem):
    with pytest.raises(UsageError, match=problem):
        validate_config(raw, "the test")


def test_an_address_that_can_be_bound_and_not_reached_stops_the_start(db, start_service):
    with pytest.raises(UsageError, match="own alerts do not arrive"):
        start_service(db, server={"listen": "127.255.255.255:0"})


def test_readyz_and_doctor_say_when_own_alerts_do_not_arrive(db, start_service, state_dir):
    rules = {"Busy": {"metric": "idle_transactions", "above": 0}}
    running = start_service(db, rules=rules, monitor=OFTEN)

    with closing(sqlite3.connect(state_dir / "incidents.db", isolation_level=None)) as store:
        store.execute("CREATE TRIGGER no_room BEFORE INSERT ON alerts BEGIN SELECT raise(FAIL, 'disk is full'); END")
        db.session("BEGIN", "SELECT 1")
        wait_for(lambda: running.http("/readyz") == (503, "pgmedic's own alerts do not arrive\n"), 15)
        doctor = command("doctor", "--json", "--dsn", db.dsn, "--state-dir", state_dir)
        store.execute("DROP TRIGGER no_room")

    assert {one["topic"]: one["status"] for one in json.loads(doctor.stdout)["checks"]}["own alerts"] == "gap"
    wait_for(lambda: running.http("/readyz")[0] == 200)
    assert "Busy" in own_alerts(running)
