"""Incidents that are put into a store with no server behind them."""

import time
from datetime import UTC, datetime

from daemon.incidents.intake import file_alerts
from monitor.alerting.alerts import parse_body
from reports.causes import CauseRecord
from reports.events import Event
from tests.harness import alert_body

END = Event(type="end")


def send(store, name="Slow", at=None, *, began=None, target="prod", debounce=0, **labels):
    at = time.time() if at is None else at
    (alert,) = parse_body(alert_body(name, datetime.fromtimestamp(began or at, UTC), **labels))
    (incident_id,) = file_alerts(store, [(target, alert)], debounce, at)
    return incident_id


def cause(number=1, kind="large_fetch", summary="", **fields):
    culprit = {"type": "table", "name": "public.orders"}
    fields |= {"object": "table:public.orders", "database": "shop", "certainty": "confirmed", "culprit": culprit}
    return CauseRecord(
        number=number, kind=kind, summary=summary, headline="Slow", evidence=[], evidence_steps=[], **fields
    )


def conclude(store, incident_id, *causes, verdict="diagnosed"):
    """As a diagnosis would."""
    with store.edit(incident_id) as incident:
        store.queue.take(incident.target, 10**12)
        store.queue.finish(incident_id)
        incident.causes, incident.diagnosed_at = [*incident.causes, *causes], datetime.now(UTC)
        found = (Event(type="finding", cause=one.number, title=one.title, outcome=one.certainty) for one in causes)
        incident.add(*found, Event(type="diagnosis", outcome=verdict))
    return incident_id
