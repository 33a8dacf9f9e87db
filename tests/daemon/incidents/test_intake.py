from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from daemon.incidents.intake import Intake, file_alerts
from daemon.store.incidents import IncidentStore
from monitor.alerting.alerts import parse_body
from monitor.artifacts import session_artifact
from monitor.errors import StoreError
from monitor.signals import Metric
from profiler.symptoms.detection import Symptom
from reports.events import Event
from reports.markdown import render_report
from tests.harness import alert_body, wait_for
from tests.stored_incidents import END, cause, conclude, send

NOON, MINUTE, DAY = 1_700_000_000, 60, 86400


@pytest.fixture
def store(state_dir):
    with closing(IncidentStore(state_dir)) as store:
        yield store


def arrive_during_a_commit(store, targets):
    """The first is being stored while the others come. Returns each one's outcome, and the number of commits."""
    intake, statements, posts = Intake(store, 1), [], []
    with ThreadPoolExecutor(len(targets)) as senders, store.file.read() as db:
        db.set_trace_callback(statements.append)
        for waiting, target in enumerate(targets):
            posts.append(senders.submit(intake.receive, [(target, *parse_body(alert_body()))]))
            wait_for(lambda expected=waiting: intake._turn.locked() and len(intake._waiting) == expected)
    return posts, statements.count("COMMIT")


def test_posts_that_wait_share_one_commit_and_each_gets_its_own_answer(store):
    posts, commits = arrive_during_a_commit(store, ["a", "b", "c", "d"])

    assert [store.get(*post.result()).target for post in posts] == ["a", "b", "c", "d"]
    assert commits == 2


def test_a_post_that_cannot_be_stored_fails_alone(store):
    with store.file.write() as db:
        db.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON incidents WHEN new.target = 'c' BEGIN SELECT raise(FAIL, 'no'); END"
        )

    posts, _ = arrive_during_a_commit(store, ["a", "b", "c", "d"])

    assert isinstance(posts.pop(2).exception(), StoreError)
    stored = [store.get(*post.result()) for post in posts]
    assert [(incident.target, incident.alert_count) for incident in stored] == [("a", 1), ("b", 1), ("d", 1)]


def test_alerts_share_an_incident_by_name_and_target_and_never_by_the_clock(store):
    first = conclude(store, send(store, "Slow", NOON, relname="orders"), verdict="unexplained")

    assert send(store, "Slow", NOON + DAY, relname="users") == first
    assert store.queue.has(first)
    assert len({first, send(store, "Locks", NOON), send(store, "Slow", NOON, target="other")}) == 3
    store.record(first, END)
    assert send(store, "Slow", NOON + 2 * DAY, relname="items") != first


def test_an_incident_with_a_cause_takes_its_repeats_and_no_other_alert_of_that_name(store):
    first = conclude(store, send(store, "Slow", NOON), cause())

    assert send(store, "Slow", NOON + DAY, began=NOON) == first
    assert (store.queue.has(first), store.get(first).alert_count) == (False, 1)
    assert send(store, "Slow", NOON + MINUTE) != first


def test_our_own_alert_joins_the_incident_whose_cause_has_its_symptom(store):
    symptom = Symptom("LockQueue", "", Metric.LOCK_QUEUE, session_artifact(7), 9, NOON, NOON)
    first = conclude(store, send(store, "Slow", NOON), cause(symptoms=[symptom]))

    def lock_queue(pid, at):
        return send(store, "LockQueue", at, pgmedic_target="prod", object=f"session:{pid}")

    assert (lock_queue(7, NOON + 1), store.queue.has(first)) == (first, False)
    assert lock_queue(8, NOON + 2) != first
    store.record(first, Event(type="cause_end", cause=1, at=datetime.fromtimestamp(NOON + 10, UTC)))
    assert [lock_queue(7, NOON + second) == first for second in (9, 11)] == [True, False]


def test_a_resolved_alert_does_not_resolve_the_incident(store):
    first = conclude(store, send(store, "Slow", NOON), cause())

    send(store, "Slow", NOON + MINUTE, began=NOON, status="resolved")

    incident = store.get(first)
    assert (incident.status, incident.alerts[0].status) == ("diagnosed", "resolved")
    assert [event.outcome for event in incident.events if event.type == "alert"] == ["firing", "resolved"]


def test_an_alert_that_fires_again_long_after_its_end_is_new(store):
    first = conclude(store, send(store, "Slow", NOON), cause())
    send(store, "Slow", NOON + 10 * MINUTE, began=NOON, status="resolved")
    store.record(first, END)

    assert (send(store, "Slow", NOON + 11 * MINUTE, began=NOON), store.queue.has(first)) == (first, False)
    assert send(store, "Slow", NOON + 30 * MINUTE, began=NOON) != first


def test_an_alert_that_long_outlasts_its_cause_reopens_the_incident(store):
    first = conclude(store, send(store, "Slow", NOON), cause())
    store.record(first, Event(type="end", at=datetime.fromtimestamp(NOON + MINUTE, UTC)))

    statuses = [store.get(send(store, "Slow", NOON + minutes * MINUTE, began=NOON)).status for minutes in (5, 30)]

    assert (statuses, store.queue.has(first)) == (["resolved", "queued"], True)


def test_a_late_alert_has_a_healthy_incident_diagnosed_again(store):
    first = conclude(store, send(store, "Slow", NOON), verdict="healthy")

    assert (send(store, "Slow", NOON + DAY, job="another"), store.queue.has(first)) == (first, True)


def test_a_storm_delays_the_diagnosis_only_so_long(store):
    for number in range(5):
        send(store, "Slow", NOON + number * 0.9, debounce=1, relname=f"t{number}")
        assert store.queue.take("prod", NOON + number * 0.9) is None
    send(store, "Slow", NOON + 4.8, debounce=1)

    assert store.queue.take("prod", NOON + 5) == ("1", NOON)


def test_a_diagnosis_that_was_interrupted_runs_again(store):
    first = conclude(store, send(store, "Slow", NOON), verdict="unexplained")
    send(store, "Slow", NOON + 1, relname="orders")
    store.queue.take("prod", NOON + 2)

    store.queue.retry_interrupted()

    assert store.queue.take("prod", NOON + 3) == (first, NOON + 1)


@pytest.mark.parametrize(("names", "incidents"), [(3, 3), (1000, 11)])
def test_a_storm_makes_a_handful_of_incidents_that_keep_every_alert(store, names, incidents):
    alerts = [("prod", *parse_body(alert_body(f"Alert{n % names}", relname=f"t{n}"))) for n in range(3000)]

    stored = [store.get(number) for number in file_alerts(store, alerts, 0)]

    assert (len(stored), sum(len(incident.alerts) for incident in stored)) == (incidents, 3000)
    assert max(len(render_report(incident)) for incident in stored) < 5000
    assert send(store, "Outage", severity="critical") not in [incident.id for incident in stored]
    assert store.get(store.queue.take("prod", 10**12)[0]).alerts[0].name == "Outage"
