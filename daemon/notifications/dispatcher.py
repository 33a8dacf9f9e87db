"""Decides who is told what. It looks at each incident that has changed, whichever process changed it."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache, partial

from daemon.notifications.delivery_queue import END, Notices
from daemon.notifications.destinations import Destination
from daemon.notifications.messages import message_about
from daemon.silences.mutes import review_open_incidents
from daemon.silences.silencer import Silencer
from daemon.store.filing import UNMATCHED
from daemon.store.incidents import IncidentStore
from monitor.config import SEVERITY_ORDER
from monitor.errors import StoreDamaged, StoreError
from reports.incident import Incident
from reports.strays import stray_alerts

log = logging.getLogger(__name__)

AFTER_FAILURE = timedelta(minutes=5)
SETTLING = timedelta(seconds=30)
"""A fix that worked is followed by the incident's end within this, and one message tells of both."""
LONGEST_WAIT = timedelta(seconds=15)
"""For a newer diagnosis. In a storm of alerts there is always one more to come."""


class Dispatcher:
    def __init__(
        self, store: IncidentStore, quiet: Silencer, destinations: Sequence[Destination], external_url: str | None
    ) -> None:
        self._store, self._quiet, self._external_url = store, quiet, external_url
        self.destinations, self.notices = destinations, Notices(store.file)
        self._waiting_since: dict[str, datetime] = {}
        self._footer: str | None = None

    def for_unrecorded(self, store: IncidentStore, footer: str) -> "Dispatcher":
        """The `footer` takes the place of the link, which would lead nowhere."""
        other = Dispatcher(store, self._quiet, self.destinations, None)
        other._footer = footer
        return other

    def catch_up(self) -> None:
        """With a new configuration: a destination that was added, or corrected, hears of what is open."""
        with self._store.file.write() as db:
            self.notices.drop_all_but(self.destinations)
            review_open_incidents(db)

    def review(self, now: datetime) -> None:
        with self._store.file.read() as db:
            due = db.execute("SELECT id FROM incidents WHERE review_at <= ?", (now.timestamp(),)).fetchall()
        for (number,) in due:
            try:
                self._review(str(number), now)
            except Exception as error:  # One incident must not keep all the others from being told.
                if isinstance(error, StoreError) and not isinstance(error, StoreDamaged):
                    raise
                log.exception("Nobody could be told of incident %s", number)
                self._look_again(str(number), now + AFTER_FAILURE)

    def _review(self, incident_id: str, now: datetime) -> None:
        # In one transaction, or a change could slip in between the look and its record.
        with self._store.file.write():
            incident = self._store.peek(incident_id)
            was_muted, again_at = incident.muted, self._consider(incident, now)
            if incident.muted != was_muted:
                with self._store.edit(incident_id) as stored:
                    stored.muted = incident.muted
            self._look_again(incident_id, again_at)
        if incident.muted != was_muted or incident.target == UNMATCHED:
            self._store.save_report(incident)

    def _look_again(self, incident_id: str, at: datetime | None) -> None:
        with self._store.file.write() as db:
            db.execute("UPDATE incidents SET review_at = ? WHERE id = ?", (at and at.timestamp(), incident_id))

    def _consider(self, incident: Incident, now: datetime) -> datetime | None:
        """Returns when to look again, even if nothing changes."""
        if incident.status in ("queued", "diagnosing") or self._store.is_due(incident.id):
            if not (incident.causes or (incident.description and incident.description.symptoms)):
                return None
            since = self._waiting_since[incident.id] = min(now, self._waiting_since.get(incident.id, now))
            if now < (latest := since + LONGEST_WAIT):
                return latest
        self._waiting_since.pop(incident.id, None)
        told = {destination: self.notices.told(incident.id, destination) for destination in self.destinations}
        message = cache(partial(message_about, incident, external_url=self._external_url, footer=self._footer))

        def tell(destination: Destination, news: set[str], heading: str) -> None:
            self.notices.add(incident.id, destination, news, message(heading, free_text=destination.free_text))

        if incident.status in ("resolved", "healthy"):
            # Even under a mute: a page that was raised must not stay open.
            for destination in (destination for destination, known in told.items() if known - {END}):
                tell(destination, {END}, "Closed" if incident.closed else "Resolved")
            return None
        if silence := self._quiet.over(incident, now):
            incident.muted = None if any(known - {END} for known in told.values()) else silence.reason
            return silence.until
        heading, incident.muted = "Still open" if incident.muted else "Incident", None
        outcomes = _outcomes(incident)
        facts = _findings(incident) | {news for news, at in outcomes.items() if at <= now}
        is_only_tidied = bool(incident.causes) and all(cause.is_healed for cause in incident.causes)
        for destination, known in told.items():
            is_wanted = SEVERITY_ORDER.index(incident.severity) >= SEVERITY_ORDER.index(destination.severity)
            if is_wanted and facts - known and not (END in known and is_only_tidied and not stray_alerts(incident)):
                tell(destination, facts - known, "Update" if known - {END} else heading)
        return min((at for at in outcomes.values() if at > now), default=None)


def _findings(incident: Incident) -> set[str]:
    causes = {f"cause {cause.number}" for cause in incident.causes if cause.rejection is None}
    critical = ["critical"] if incident.severity == "critical" else []
    return {*(causes or ["no cause"]), *critical, *(f"alert {name}" for name in stray_alerts(incident))}


def _outcomes(incident: Incident) -> dict[str, datetime]:
    """Each with the time from which it is news."""
    return {
        f"fix {fix.id} {fix.outcome}": fix.finished_at + (SETTLING if fix.outcome == "verified" else timedelta())
        for fix in incident.fixes
        if fix.finished_at and not fix.is_under_way and fix.outcome != "proposed"
    }
