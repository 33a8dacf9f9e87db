"""One trouble that several members show is one incident, and one page."""

import signal
from datetime import UTC, datetime

import pytest

from monitor.collectors import log, wal
from reports.markdown import render_report
from tests.clusters import PROMPT, ask, follow, standby_of, targets
from tests.harness import QUICK, alert_body, named, wait_for

QUICKLY = {"for": 1, "resolve_after": 1}
RULES = {
    "ServerDown": QUICKLY,
    "ReplicationLag": {"above": 1, **QUICKLY},
    "Failover": {"resolve_after": 1},
}


@pytest.fixture
def primary(own_cluster, new_database):
    return new_database(on=own_cluster(**PROMPT))


@pytest.fixture
def watched(primary, start_service, receiver):
    def start(**standbys):
        pages, every = receiver(), targets(primary.name, prod=primary.cluster, **standbys)
        sections = QUICK | {"rules": RULES, "search": {"debounce": 0.2, "min_window": 1}}
        service = start_service(primary, targets=every, notifications=[{"url": pages.url}], **sections)
        service.pages = pages
        wait_for(lambda: service.http("/")[1].count("standby of prod") == len(standbys))
        return service

    return start


def parts_of(incident):
    return {(part.target, alert) for part in incident.parts for alert in part.alerts}


@pytest.mark.slow
def test_a_failover_is_one_incident(primary, stack, watched, monkeypatch):
    db2, db3 = (standby_of(stack, primary.cluster, cluster_name=name) for name in ("db2", "db3"))
    service = watched(db2=db2, db3=db3)

    primary.cluster.stop(signal.SIGQUIT)
    first = service.wait_for(lambda one: {("db2", "ReplicationLag"), ("db3", "ReplicationLag")} <= parts_of(one))
    ask(db2, "SELECT pg_promote()")
    follow(db3, db2.dsn())
    lead = service.wait_for(lambda one: ("db2", "Failover") in parts_of(one) and "failover" in dict(named(one)))

    service.http("/webhook", alert_body("PatroniHasNoLeader", began := datetime.now(UTC), instance="db3"))
    service.wait_for(lambda one: ("db3", "PatroniHasNoLeader") in parts_of(one))
    service.http("/webhook", alert_body("PatroniHasNoLeader", status="resolved", instance="db3", starts_at=began))
    report = render_report(lead)
    assert [(one.target, named(one)) for one in service.incidents() if one.id != first.id] == []
    assert [one["id"] for one in service.http("/api/v1/incidents")[1]["incidents"]] == [first.id]
    assert "db2 became the primary in place of this server" in report
    assert "start PostgreSQL" not in report.partition("\n## ")[0]
    wait_for(lambda: "db2 became the primary" in str(service.pages.bodies))
    assert all(f"daemon incidents {first.id}" in str(body) for body in service.pages.bodies)
    assert f'part of <a href="incidents/{first.id}">' in service.http("/")[1]

    (primary.cluster.data_dir / "standby.signal").touch()
    primary.callback(primary.cluster.stop)
    primary.cluster.start()
    wait_for(lambda: any(alert.name == "ServerCrashed" for alert in service.runtime.store.alerts.own_firing("prod")))
    monkeypatch.setattr(log, "RECENT_LOG_EVENT_SECONDS", 0)
    service.wait_for(lambda one: one.id == first.id and not any(cause.is_active for cause in one.causes))
    assert service.runtime.store.get(first.id).resolved_at is None, "its part has not ended"
    monkeypatch.setattr(wal, "RECENT_PROMOTION_SECONDS", 0)
    service.wait_for(lambda one: one.id == first.id and one.resolved_at)
    assert [one.id for one in service.incidents()] == [first.id]


@pytest.mark.slow
def test_lag_seen_from_both_ends_is_one_incident_and_another_standbys_is_not(primary, stack, watched):
    db2, db3 = (standby_of(stack, primary.cluster, cluster_name=name) for name in ("db2", "db3"))
    service = watched(db2=db2, db3=db3)

    for standby in (db2, db3):
        ask(standby, "SELECT pg_wal_replay_pause()")
    primary.run("CREATE TABLE orders AS SELECT generate_series(1, 20000) AS id")

    wait_for(lambda: sum(len(one.parts) for one in service.incidents()) == 2)
    assert sorted(sorted([one.target, *(part.target for part in one.parts)]) for one in service.incidents()) == [
        ["db2", "prod"],
        ["db3", "prod"],
    ]
    for standby in (db2, db3):
        ask(standby, "SELECT pg_wal_replay_resume()")
    wait_for(lambda: all(one.resolved_at for one in service.incidents()))


@pytest.mark.slow
def test_a_stuck_subscription_and_its_growing_slot_are_one_incident(own_cluster, new_database, start_service):
    publisher = new_database(
        "shop", on=own_cluster(wal_level="logical", max_wal_size="32MB", min_wal_size="32MB", checkpoint_warning="0")
    )
    subscriber = new_database("shop", on=own_cluster(wal_retrieve_retry_interval="1s"))
    for db in (publisher, subscriber):
        db.run("CREATE TABLE orders (id int PRIMARY KEY)")
        db.callback(db.cluster.stop, signal.SIGQUIT)
    publisher.run("CREATE PUBLICATION orders FOR TABLE orders")
    source = f"CONNECTION '{publisher.cluster.dsn('shop')}' PUBLICATION orders"
    subscriber.run(f"CREATE SUBSCRIPTION from_shop {source}", role="postgres")
    wait_for(lambda: subscriber.ask("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
    rules = {"SubscriptionStuck": {"for": 1}, "SlotRetainsWal": {"for": 1}, "CheckpointStorm": {"enabled": False}}
    both = targets("shop", prod=publisher.cluster, warehouse=subscriber.cluster)
    service = start_service(publisher, targets=both, **QUICK | {"rules": rules})
    wait_for(lambda: "subscribes to prod<" in service.http("/")[1])

    publisher.run("ALTER TABLE orders ADD note text; INSERT INTO orders VALUES (1, 'x')")
    lead = service.wait_for_cause("subscription_stuck")
    for _ in range(5):
        publisher.ask("SELECT pg_current_xact_id(), pg_switch_wal()")

    service.wait_for(lambda one: parts_of(one) == {("prod", "SlotRetainsWal")})
    assert [one.id for one in service.incidents()] == [lead.id]
