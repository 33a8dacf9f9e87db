import email
import email.policy
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from aiosmtpd.controller import Controller
from apprise.plugins import pagerduty, slack

from daemon.notifications.config import NotificationConfig
from daemon.notifications.destinations import destinations_of
from daemon.notifications.dispatcher import Dispatcher
from daemon.replay.servers.cluster import free_port
from daemon.silences.mutes import Mute
from daemon.silences.selectors import Expected
from daemon.silences.silencer import Silencer
from daemon.store.incidents import IncidentStore
from monitor.alerting.alerts import parse_body
from reports.events import Event
from reports.incident import Handling
from tests import faults
from tests.harness import QUICK, alert_body, wait_for
from tests.stored_incidents import END, cause, conclude, send

NOW = datetime.now(UTC)


class Notifier:
    """The store and the dispatcher, on a clock that the test turns."""

    def __init__(self, store, *entries, expected=()):
        self.store = store
        configs = [NotificationConfig(**{"url": one} if isinstance(one, str) else one) for one in entries]
        quiet = Silencer(store.mutes, [Expected(**window) for window in expected])
        self.dispatcher = Dispatcher(store, quiet, destinations_of(configs), "https://example.org/medic/")

    def incident(self, name="Slow", summary="It scans.", **labels):
        return conclude(self.store, send(self.store, name, **labels), cause(summary=summary))

    def work(self, later=0):
        self.dispatcher.review(NOW + timedelta(seconds=later))
        for destination in self.dispatcher.destinations:
            while self.dispatcher.deliveries.send_next(destination, time.time() + later):
                pass


@pytest.fixture
def store(state_dir):
    with closing(IncidentStore(state_dir)) as store:
        yield store


@pytest.mark.slow
def test_a_real_incident_is_told_on_diagnosis_and_at_its_end_while_another_destination_hangs(
    db, start_service, receiver
):
    chat, stuck = receiver(), receiver()
    stuck.answers.clear()
    server = {"listen": "127.0.0.1:0", "external_url": "https://example.org"}
    start_service(db, server=server, notifications=[{"url": stuck.url}, {"url": chat.url}], **QUICK)
    queue = faults.lock_queue(db)

    (first,) = wait_for(lambda: chat.bodies)
    holder = queue.holder_pid
    queue.holder.close()
    wait_for(lambda: chat.bodies[1:])
    stuck.answers.set()

    assert (first["title"], first["type"]) == ("Incident on prod: 4 sessions are blocked on public.accounts", "failure")
    assert f"Cause (confirmed): reporting (pid {holder})" in first["message"]
    assert "daemon approve 1 1 --fix" in first["message"]
    assert first["message"].endswith("https://example.org/incidents/1")
    assert [(body["title"].split()[0], body["type"]) for body in chat.bodies[1:]] == [("Resolved", "success")]


def test_only_news_is_told(store, receiver):
    notifier = Notifier(store, (chat := receiver()).url)
    number = notifier.incident()
    notifier.work()
    store.handle(number, Handling(verb="note", by="ann", text="Looking."))
    notifier.work()
    assert len(chat.bodies) == 1

    conclude(store, number, cause(2))
    notifier.work()
    fix = {"cause": 1, "fix": "f", "at": NOW - timedelta(minutes=1)}
    verified, undone = (Event(type="result", outcome=outcome, **fix) for outcome in ("verified", "undone"))
    for events in ([verified, END], [Event(type="note", text="Good.")], [undone], [verified]):
        store.record(number, *events)
        notifier.work()

    assert [title.split()[0] for title in chat.titles] == ["Incident", "Update", "Resolved", "Incident", "Update"]


def test_a_cause_that_comes_back_is_notified_and_one_that_stays_ended_is_not(store, receiver):
    notifier = Notifier(store, (chat := receiver()).url)
    number, diagnosed = notifier.incident(), Event(type="diagnosis", outcome="diagnosed")
    ended, found = Event(type="cause_end", cause=1), Event(type="finding", cause=1, outcome="confirmed")

    for events in ([], [ended, found], [END], [Event(type="requeue"), diagnosed]):
        store.record(number, *events)
        notifier.work()

    assert [title.split()[0] for title in chat.titles] == ["Incident", "Update", "Resolved"]


def test_a_new_name_in_a_storms_shared_incident_is_notified(store, receiver):
    notifier = Notifier(store, (chat := receiver()).url)
    for name in [*(f"Alert{number}" for number in range(11)), "BackupFailed"]:
        conclude(store, send(store, name), verdict="unexplained")
        notifier.work()

    assert [title.split()[0] for title in chat.titles] == [*["Incident"] * 11, "Update"]
    assert "newest first: BackupFailed, Alert10." in chat.bodies[-1]["message"]


def test_a_storm_that_keeps_the_diagnosis_busy_does_not_put_the_page_off_for_long(store, receiver):
    notifier = Notifier(store, (chat := receiver()).url)
    store.queue.add(notifier.incident(), 0, 0)
    notifier.work()
    assert not chat.bodies

    notifier.work(later=20)

    assert chat.titles == ["Incident on prod: Slow"]


def test_a_destination_hears_from_its_severity_up(store, receiver):
    chat, pager = receiver(), receiver()
    notifier = Notifier(store, chat.url, {"url": pager.url, "severity": "critical"})
    number = conclude(store, send(store, severity="WARN"), verdict="unexplained")
    notifier.work()
    assert (len(chat.bodies), len(pager.bodies)) == (1, 0)

    assert store.queue.has(send(store, severity="CRIT"))
    conclude(store, number, verdict="unexplained")
    notifier.work()

    assert [title.split()[0] for title in (*chat.titles, *pager.titles)] == ["Incident", "Update", "Incident"]


def test_what_was_not_taken_is_sent_again_in_order_after_a_restart(store, receiver):
    notifier = Notifier(store, (chat := receiver()).url)
    chat.status, number = 500, notifier.incident()
    notifier.work()
    store.record(number, END)
    notifier.work(later=-60)
    assert (chat.attempts, chat.bodies) == (1, [])

    chat.status = 200
    Notifier(store, chat.url).work(later=60)

    assert [title.split()[0] for title in chat.titles] == ["Incident", "Resolved"]


def test_a_muted_incident_is_told_only_if_it_outlasts_the_mute(store, receiver):
    notifier = Notifier(store, (chat := receiver()).url)
    store.mutes.add(Mute(kind="large_*", by="ann", until=NOW + timedelta(hours=2), reason="the export"))
    number = notifier.incident()
    notifier.work(later=7000)
    assert not chat.bodies
    assert "muted by ann" in store.get(number).muted
    assert "the export" in store.report_path(number).read_text()

    notifier.work(later=7300)

    assert chat.titles == ["Still open on prod: Slow"]
    assert store.get(number).muted is None


@pytest.mark.parametrize("muted", [{"rule": "slow"}, {"kind": "large_fetch"}])
def test_a_mute_does_not_hide_an_alert_about_something_else(store, receiver, muted):
    notifier = Notifier(store, (chat := receiver()).url)
    store.mutes.add(Mute(by="ann", until=NOW + timedelta(hours=1), **muted))
    notifier.incident()
    conclude(store, send(store, "PaymentsDown", severity="critical"), verdict="unexplained")

    notifier.work()

    assert chat.titles == ["Incident on prod: PaymentsDown: the cause was not found"]


def test_a_mute_by_rule_does_not_hide_another_alert_that_joins_its_incident(store, receiver):
    notifier = Notifier(store, (chat := receiver()).url)
    store.mutes.add(Mute(rule="slow", by="ann", until=NOW + timedelta(hours=1)))
    number = notifier.incident()
    notifier.work()
    assert not chat.bodies

    store.move_alerts(send(store, "PostgresDown"), number, [parse_body(alert_body("PostgresDown"))[0].topic])
    notifier.work()

    assert chat.titles == ["Still open on prod: Slow"]


def test_a_corrected_destination_gets_what_is_open_and_tidying_up_pages_nobody(store, receiver):
    wrong, right = receiver(), receiver()
    wrong.status, notifier = 404, Notifier(store, wrong.url)
    number = notifier.incident()
    notifier.work()

    notifier = Notifier(store, right.url)
    notifier.dispatcher.catch_up()
    notifier.work()
    follow_up = {"cause": 1, "fix": "f", "is_follow_up": True}
    for event in (END, Event(type="approval", **follow_up), Event(type="result", outcome="failed", **follow_up)):
        store.record(number, event)
        notifier.work()

    assert [title.split()[0] for title in right.titles] == ["Incident", "Resolved"]
    assert {outcome for _, outcome, _ in notifier.dispatcher.deliveries.count_by_outcome()} == {"sent", "dropped"}


def test_an_expected_job_is_told_when_it_overruns_and_not_when_it_ends_in_time(store, receiver):
    start, end = (f"{NOW + timedelta(hours=hours):%H:%M}" for hours in (-1, 1))
    notifier = Notifier(store, (chat := receiver()).url, expected=[{"object": "orders", "start": start, "end": end}])
    number = notifier.incident()
    notifier.work()
    store.handle(number, Handling(verb="close", by="ann"))
    overrunning = notifier.incident("Later")
    notifier.work(later=3000)
    assert not chat.bodies

    notifier.work(later=3700)

    assert [body["message"].rpartition("/")[2] for body in chat.bodies] == [overrunning]


def test_pagerduty_gets_one_page_which_the_end_resolves(store, receiver, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", (service := receiver()).http_url)
    notifier = Notifier(store, "pagerduty://routing@apikey")
    number = notifier.incident(summary="It scans. " * 200)
    notifier.work()
    store.handle(number, Handling(verb="close", by="ann"))
    notifier.work()

    raised, ended = service.bodies
    assert (raised["event_action"], ended["event_action"]) == ("trigger", "resolve")
    assert raised["dedup_key"] == ended["dedup_key"]
    assert len(raised["payload"]["summary"]) <= 1024
    assert raised["links"] == [{"href": "https://example.org/medic/incidents/1"}]


def test_in_slack_and_mail_a_name_stays_text_and_a_literal_is_left_out(store, receiver, monkeypatch, stack):
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", (chat := receiver()).http_url)
    mails = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    (server := Controller(Mailbox(), "127.0.0.1", free_port())).start()
    stack.callback(server.stop)
    mail = f"mailto://example.org:{server.port}?smtp=127.0.0.1&from=db@example.org&to=ops@example.org"
    notifier = Notifier(store, "slack://T1/B2/C3", mail)
    notifier.incident(summary="<!channel> <img src=x> looks up 'Ada Lovelace'.")
    notifier.work()

    said, written = str(chat.bodies), mails[0].get_body().get_content()
    assert ["looks up" in text.replace("&nbsp;", " ") for text in (said, written)] == [True, True]
    assert "Lovelace" not in said + written
    assert "<!channel>" not in said
    assert mails[0].get_body().get_content_type() == "text/plain" or "<img" not in written
