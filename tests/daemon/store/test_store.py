import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from daemon.store.incidents import IncidentStore
from monitor.alerting.alerts import parse_body
from monitor.errors import StoreError
from tests.harness import alert_body

NOON, MINUTE, DAY = 1_800_000_000, 60, 86400


@pytest.fixture
def store(state_dir):
    with closing(IncidentStore(state_dir)) as store:
        yield store


def send(store, name, at, *, began=None, target="prod", **labels):
    (alert,) = parse_body(alert_body(name, datetime.fromtimestamp(began or at, UTC), **labels))
    (incident_id,) = store.receive([(target, alert)], debounce=1, now=at)
    return incident_id


def settle(store, incident_id, status):
    store.take_due("prod", NOON + 100 * DAY)
    with store.edit(incident_id) as incident:
        incident.status = status


def test_alerts_within_five_minutes_share_an_incident(store):
    first = send(store, "Slow", NOON)

    assert send(store, "Locks", NOON + 4 * MINUTE) == first
    assert send(store, "Locks", NOON + 4 * MINUTE, target="other") != first
    assert send(store, "Disk", NOON + 6 * MINUTE) != first


def test_a_repeat_stays_with_its_incident_and_is_no_news(store):
    first = send(store, "Slow", NOON)
    settle(store, first, "diagnosed")

    assert send(store, "Slow", NOON + DAY, began=NOON) == first
    assert not store.is_due(first)
    assert len(store.get(first).alerts) == 1


@pytest.mark.parametrize(
    ("late", "is_due"), [({"Check": 3}, False), ({"Check": 6}, True), ({"Check": 3, "Locks": 4}, True)]
)
def test_only_news_that_a_diagnosis_has_seen_spares_the_next(store, late, is_due):
    incident = send(store, "Slow", NOON)
    store.take_due("prod", NOON + 2)
    for name, second in late.items():
        send(store, name, NOON + second)

    store.drop_seen_news(incident, taken_at=NOON + 2, names=["Check"], seen_at=NOON + 5)

    assert store.is_due(incident) is is_due


def test_a_later_alert_joins_only_an_open_incident_that_has_its_name(store):
    first = send(store, "Slow", NOON, relname="orders")
    settle(store, first, "diagnosed")

    assert send(store, "Slow", NOON + DAY, relname="users") == first
    assert store.is_due(first)
    settle(store, first, "resolved")
    assert send(store, "Slow", NOON + 2 * DAY, relname="items") != first


def test_a_resolved_alert_does_not_resolve_the_incident(store):
    first = send(store, "Slow", NOON)
    settle(store, first, "diagnosed")

    send(store, "Slow", NOON + MINUTE, began=NOON, status="resolved")

    incident = store.get(first)
    assert (incident.status, incident.alerts[0].status) == ("diagnosed", "resolved")


def test_a_storm_delays_the_diagnosis_only_so_long(store):
    for second in range(5):
        send(store, f"Alert{second}", NOON + second * 0.9)
        assert store.take_due("prod", NOON + second * 0.9) is None
    send(store, "Last", NOON + 4.8)

    assert store.take_due("prod", NOON + 5) == ("1", NOON)


def test_a_newer_format_is_refused(state_dir):
    IncidentStore(state_dir).close()
    with closing(sqlite3.connect(state_dir / "incidents.db")) as db:
        db.execute("PRAGMA user_version = 999")

    with pytest.raises(StoreError, match="newer pgmedic"):
        IncidentStore(state_dir)


def test_an_alert_that_fires_on_long_after_it_was_said_to_have_ended_is_news(store):
    first = send(store, "Slow", NOON)
    send(store, "Slow", NOON + 10 * MINUTE, began=NOON, status="resolved")
    settle(store, first, "resolved")

    assert (send(store, "Slow", NOON + 11 * MINUTE, began=NOON), store.is_due(first)) == (first, False)
    assert store.is_due(send(store, "Slow", NOON + 30 * MINUTE, began=NOON))


def test_a_late_alert_has_a_healthy_incident_looked_at_again(store):
    first = send(store, "Slow", NOON)
    settle(store, first, "healthy")

    assert send(store, "Slow", NOON + DAY, job="another") == first
    assert store.is_due(first)
