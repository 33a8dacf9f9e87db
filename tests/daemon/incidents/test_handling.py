import json
from datetime import UTC, datetime, timedelta

import pytest

from daemon.silences.mutes import Mute
from daemon.silences.selectors import Expected, Selector
from daemon.silences.silencer import Silencer
from reports.incident import Handling
from tests import faults
from tests.harness import QUICK, act, alert_body, command, diagnose, wait_for


def around_now(**selector):
    start, end = (f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (-1, 1))
    return {"start": start, "end": end, **selector}


@pytest.fixture
def queue(db):
    queue = faults.lock_queue(db)
    faults.let_queue_age(db)
    return queue


def test_nothing_is_fixed_unasked_under_a_mute_or_after_an_ack_but_a_person_still_may(db, open_runtime, queue):
    runtime = open_runtime(db)
    store, handler = runtime.store, runtime.handlers["prod"]
    mute = store.mutes.add(Mute(application="report*", by="ann", until=datetime.now(UTC) + timedelta(hours=1)))
    incident = diagnose(runtime, watch=0.5, apply="all")
    assert "muted by ann" in incident.causes[0].fix.held

    store.handle(incident.id, Handling(verb="ack", by="bo"))
    store.mutes.lift(mute.id)
    handler.fix_automatically(incident.id, "all", print)

    assert store.get(incident.id).causes[0].fix.held == "the incident was acknowledged by bo"
    assert "in incident 1" in diagnose(runtime, watch=0.5, apply="all").causes[0].fix.held
    assert db.is_connected(queue.holder_pid)
    assert act(runtime, "approve", incident).causes[0].fix.outcome == "verified"


def test_an_expected_job_that_blocks_others_is_reported_and_left_alone(db, open_runtime, queue):
    runtime = open_runtime(db, expected=[around_now(role="app")])

    incident = diagnose(runtime, watch=0.5, apply="all")

    assert Silencer(runtime.store.mutes, runtime.config.expected).over(incident, datetime.now(UTC)) is None
    assert "it is expected until" in incident.causes[0].fix.held
    (cause,) = incident.causes
    fitting = [{}, {"rule": "lock*"}, {"kind": ["deadlock", "blocking_session"]}, {"role": "APP", "target": "prod"}]
    others = [{"rule": "Slow*"}, {"object": "orders"}, {"role": "app", "application": "web"}, {"target": "test"}]
    matched = [Selector(**keys).matches("prod", "LockQueue", cause) for keys in (*fitting, *others)]
    assert matched == [True] * 4 + [False] * 4


@pytest.mark.parametrize(
    ("moment", "end"),
    [
        ("2026-07-04T21:30Z", "2026-07-05T00:30Z"),  # Saturday night, in summer time.
        ("2026-07-05T21:30Z", None),
        ("2026-10-25T00:15Z", "2026-10-25T00:30Z"),  # The clocks go back, and 02:15 comes twice.
        ("2026-10-25T01:15Z", "2026-10-25T01:30Z"),
        ("2026-03-29T00:45Z", "2026-03-29T01:30Z"),  # They go forward, and 02:30 never comes.
    ],
)
def test_a_window_keeps_its_zones_time(moment, end):
    window = Expected(days=["Saturday"], start="23:00", end="2:30", zone="Europe/Berlin")

    assert window.end_after(datetime.fromisoformat(moment)) == (end and datetime.fromisoformat(end))


@pytest.mark.slow
def test_a_closed_incident_stays_closed_and_a_new_alert_opens_another(db, start_service, queue):
    service = start_service(db, **QUICK)
    incident = service.wait_for(lambda incident: incident.causes)

    status, closed = service.http(f"/api/v1/incidents/{incident.id}/close", b'{"by": "ann", "text": "Known."}')
    service.http("/webhook", alert_body())
    wait_for(lambda: service.incidents()[0].causes and len(service.incidents()) == 2)

    assert (status, closed["status"]) == (200, "resolved")
    assert [(one["verb"], one["by"]) for one in closed["handling"]] == [("close", "ann (HTTP client 127.0.0.1)")]
    assert [one.status for one in service.incidents()] == ["diagnosed", "resolved"]
    assert "Closed by hand" in service.http(f"/api/v1/incidents/{incident.id}/report.md")[1]
    assert [one["id"] for one in service.http("/api/v1/incidents?status=open&search=BLOCKING")[1]["incidents"]] == ["2"]
    assert service.http("/api/v1/incidents/2/note", b"{}")[0] == 400


@pytest.mark.slow
def test_the_commands_record_who_and_when(db, open_runtime, config_file, monkeypatch):
    runtime, began, config = open_runtime(db), datetime.now(UTC), ["--config", config_file()]
    number = diagnose(runtime, watch=0, user_report="It feels slow").id
    monkeypatch.setenv("SUDO_USER", "ann")

    command("ack", number, *config)
    command("note", number, "-", *config, input="Asked the *app* team.\n")
    muted = command("mute", "--for", "2h", "--kind", "large_fetch", "--json", *config)
    mistyped = command("mute", "--for", "2h", "--kind", "largefetch", *config)

    handling = runtime.store.get(number).handling
    assert [(one.verb, one.by, one.at > began) for one in handling] == [("ack", "ann", True), ("note", "ann", True)]
    assert r"Asked the \*app\* team." in runtime.store.report_path(number).read_text()
    assert [(mute["id"], mute["kind"]) for mute in json.loads(muted.stdout)["mutes"]] == [(1, ["large_fetch"])]
    assert (mistyped.returncode, "no cause kind largefetch" in mistyped.stderr) == (2, True)
    assert command("mute", "--lift", 1, *config).stdout == "Nothing is muted.\n"
