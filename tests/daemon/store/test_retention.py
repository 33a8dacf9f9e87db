import time
from contextlib import closing

import pytest

from daemon.incidents.intake import file_alerts
from daemon.store.incidents import IncidentStore
from daemon.store.model_calls import ModelCalls, usage_by_outcome
from daemon.store.retention import prune
from diagnosis.model_api.calls import Usage
from monitor.alerting.alerts import parse_body
from monitor.config import HistoryConfig
from tests.harness import alert_body
from tests.stored_incidents import END, conclude, send

DAY = 86400


@pytest.fixture
def store(state_dir):
    with closing(IncidentStore(state_dir)) as store:
        yield store


def test_only_ended_incidents_past_the_newest_go_with_all_their_parts(store):
    def incident(day):
        number = conclude(store, send(store, f"Alert{day}", day * DAY))
        store.save_report(store.record(number, *([END] if day else [])))
        return number

    still_open, rejected, fixed, old, *newest = map(incident, range(6))
    store.journal.add(fixed, 1, "f", "approved")
    with store.file.write() as db:
        db.execute("INSERT INTO causes VALUES ('prod', 'a cause', ?, 'it is the backup')", (rejected,))
    asked = [store.open_on_request("prod", [], None) for _ in range(2)]

    prune(store, HistoryConfig(max_incidents=2), time.time() + 9999 * DAY)

    assert {one.id for one in store.newest(99)} == {still_open, rejected, fixed, *newest, *asked}
    assert [store.report_path(number).exists() for number in (old, fixed)] == [False, True]
    with store.file.read() as db:
        assert db.execute("SELECT count(*) FROM alerts").fetchone() == (5,)
        assert not db.execute("SELECT 1 FROM events WHERE incident = ?", (old,)).fetchall()


def test_old_prompts_go_and_their_counters_stay(store):
    calls = ModelCalls(store.file, "1")
    for days in (20, 40):
        calls.answered(calls.sending("vote", {"prompt": "long"}, 5), "ok", "reply", Usage(1, 100, 10, 2))
        prune(store, HistoryConfig(), time.time() + days * DAY)

    assert calls.listed() == []
    assert usage_by_outcome(store.file) == {"ok": Usage(2, 200, 20, 4)}


def test_a_storms_incident_is_worked_on_by_a_sample_that_has_each_kind_of_alert(store):
    bodies = [alert_body(relname=f"t{n}") for n in range(500)]
    bodies.insert(300, alert_body(severity="critical"))
    (number,) = file_alerts(store, [("prod", parse_body(body)[0]) for body in bodies], 0)

    sample = store.peek(number)

    assert (len(sample.alerts), sample.alert_count, sample.severity) == (102, 501, "critical")
    assert len(store.get(number).alerts) == 501
