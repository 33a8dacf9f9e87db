"""Each paging service's own requests, turned aside to a receiver on loopback."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest
import requests
from apprise import NotifyBase

from daemon.notifications.config import NotificationConfig
from daemon.setup.doctor import check_notifications
from daemon.store.incidents import IncidentStore
from reports.incident import Handling
from tests.daemon.notifications.test_notifications import Notifier
from tests.stored_incidents import cause, conclude

UUID = "1b2c3d4e-0000-4000-8000-123456789abc"


@pytest.fixture
def pager(receiver, monkeypatch):
    service, request = receiver(), requests.Session.request
    service.reply = b'{"result": "Request will be processed", "requestId": "not-the-alerts-id"}'

    def to_loopback(session, method, url, **options):
        return request(session, method, service.http_url.removesuffix("/hook") + urlsplit(url).path, **options)

    monkeypatch.setattr(requests.Session, "request", to_loopback)
    monkeypatch.setattr(NotifyBase, "throttle", lambda *_, **__: None)
    return service


@pytest.fixture
def two_incidents(state_dir, stack):
    """Two begin, the first is updated, and after a restart it ends."""

    def run(url):
        store = stack.enter_context(closing(IncidentStore(state_dir)))
        notifier = Notifier(store, url)
        first = notifier.incident(severity="critical")
        notifier.work()
        notifier.incident(target="test")
        notifier.work(later=60)
        conclude(store, first, cause(2))
        notifier.work(later=60)
        store.handle(first, Handling(verb="close", by="ann"))
        Notifier(store, url).work(later=60)

    return run


@pytest.mark.parametrize(
    ("url", "key", "field", "end"),
    [
        ("splunk://routing@apikey", "entity_id", "message_type", "RECOVERY"),
        ("victorops://routing@apikey/ours?action=critical", "entity_id", "message_type", "RECOVERY"),
        ("pagerduty://routing@apikey", "dedup_key", "event_action", "resolve"),
        ("pagertree://int_abcdefghijk", "id", "event_type", "resolve"),
        ("signl4://secret", "X-S4-ExternalID", "X-S4-Status", "resolved"),
        ("squadcast://abcdef0123456789", "event_id", "status", "resolve"),
        ("ilert://il1api0123456789", "alertKey", "eventType", "RESOLVE"),
        ("incidentio://01GW2G3V0S59R238FAHPDS1R66/token", "deduplication_key", "status", "resolved"),
        (f"firehydrant://{UUID}", "idempotency_key", "status", "CLOSED"),
        (f"goalert://127.0.0.1/{UUID}", "dedup", "action", "close"),
        ("opsimate://apikey@127.0.0.1", "id", "status", "resolved"),
    ],
)
def test_an_incident_is_one_page_which_only_its_own_end_closes(pager, two_incidents, url, key, field, end):
    two_incidents(url)

    first, second, update, ended = (body[key] for body in pager.bodies)
    assert first == update == ended != second
    assert [body.get(field) == end for body in pager.bodies] == [False, False, False, True]


@pytest.mark.parametrize("scheme", ["opsgenie", "jira"])
def test_opsgenie_gets_an_alias_and_is_closed_by_it(pager, two_incidents, scheme):
    two_incidents(f"{scheme}://apikey/%23dba/@ann")

    first, second, update = (body["alias"] for body in pager.bodies[:3])
    assert first == update != second
    assert len(pager.bodies[0]["responders"]) == 2
    assert pager.paths[3:] == [f"{pager.paths[0]}/{first}/close?identifierType=alias"]


@pytest.mark.parametrize("url", ["betterstack://token", f"spike://{'a' * 32}"])
def test_where_every_message_pages_the_end_wakes_nobody(pager, two_incidents, url):
    two_incidents(url)

    assert len(pager.bodies) == 3
    assert "Closed" not in str(pager.bodies)


def test_doctor_pages_only_when_asked_and_then_closes_its_page(pager):
    urls = ["https://alert.victorops.com/integrations/generic/20131114/alert/apikey/routing", "opsgenie://apikey"]
    configs = [NotificationConfig(url=url) for url in urls]

    assert [one.status for one in check_notifications(configs, sends=True, pages=False)] == ["off", "off"]
    assert pager.bodies == []

    assert [one.status for one in check_notifications(configs, sends=True, pages=True)] == ["ok", "ok"]
    assert [body["message_type"] for body in pager.bodies[:2]] == ["CRITICAL", "RECOVERY"]
    assert pager.paths[2:] == ["/v2/alerts", f"/v2/alerts/{pager.bodies[2]['alias']}/close?identifierType=alias"]
