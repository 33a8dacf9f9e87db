"""One trouble that several members of a cluster show is one incident.

The first to be diagnosed leads: it is the one that is listed and notified. Each later one becomes a part of it, and
keeps its own record, so that its alerts, pids and fixes stay with its own server.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from daemon.store.incidents import IncidentStore
from diagnosis.causes.findings import Finding
from monitor.artifacts import Artifact, ArtifactType
from monitor.errors import NotFound, StoreDamaged
from monitor.signals import Metric
from profiler.cluster import ClusterFacts
from profiler.description import Description
from profiler.symptoms.alert_topics import metrics_named_by
from profiler.symptoms.detection import Symptom
from reports.events import Event
from reports.incident import Incident, IncidentPart
from reports.markdown import title_of

CATCH_UP_SECONDS = 120
"""Lag that begins later than this after a promotion is not its doing."""
_DOWN = (Metric.SERVER_UP, Metric.CRASHES)
_BEHIND = (Metric.REPLICATION_DELAY, Metric.REPLICATION_LAG, Metric.SLOT_OVER_BUDGET)


def troubles_in(description: Description, symptoms: Sequence[Symptom], findings: Sequence[Finding]) -> list[str]:
    """Names that are the same from whichever member the trouble is seen. None outside a cluster."""
    if (cluster := description.cluster) is None:
        return []
    has_own_reason = any(finding.is_local for finding in findings)
    names = [name for one in symptoms for name in _names_for(one, description.target, cluster, has_own_reason)]
    for finding in findings:
        for member, artifact in finding.elsewhere:
            is_its_lag = artifact.type is ArtifactType.STANDBY
            names.append(_lag_of(member) if is_its_lag else f"{member} {artifact.id_from(None)}")
    failover = cluster.failover
    if failover and failover.old_primary and description.since.timestamp() <= failover.at + CATCH_UP_SECONDS:
        names += (_outage_of(failover.old_primary) for alert in description.alerts if _tells_of_failover(alert))
    return list(dict.fromkeys(names))


def _tells_of_failover(alert_name: str) -> bool:
    """An outside alert about a restart, a new role or Patroni may come with no symptom of ours."""
    return "patroni" in alert_name.lower() or not {*_DOWN, Metric.JUST_PROMOTED}.isdisjoint(
        metrics_named_by(alert_name)
    )


def _outage_of(member: str) -> str:
    return f"{member} {Artifact(ArtifactType.METRIC, Metric.SERVER_UP).id}"


def _lag_of(member: str, subscription: Artifact | None = None) -> str:
    return f"{member} {subscription.id_from(None) if subscription else 'lag'}"


def _names_for(symptom: Symptom, name: str, cluster: ClusterFacts, has_own_reason: bool) -> Iterator[str]:
    subject, failover = symptom.subject, cluster.failover
    if symptom.metric in _DOWN:
        yield _outage_of(name)
    elif subject and symptom.metric in _BEHIND:
        followers = [(link.follower, link.subscription) for link in cluster.behind(name, subject)]
        if not followers and (own := cluster.member(name)) and subject == own.as_standby:
            followers = [(name, None)]
        for follower, subscription in followers:
            yield _lag_of(follower, subscription)
            if has_own_reason:
                continue
            yield from _outages_at_either_end(cluster, follower, subscription)
            is_in_time = failover and symptom.began_at <= failover.at + CATCH_UP_SECONDS
            if failover and failover.old_primary and is_in_time and not subscription:
                yield _outage_of(failover.old_primary)
    elif subject and symptom.metric is Metric.SUBSCRIPTION_STUCK:
        yield _lag_of(name, subject)
        yield from () if has_own_reason else _outages_at_either_end(cluster, name, subject)
    elif subject and subject.type is ArtifactType.QUERY:
        yield f"{name} {subject.id_from(None)}"


def _outages_at_either_end(cluster: ClusterFacts, follower: str, subscription: Artifact | None) -> Iterator[str]:
    links = (link for link in cluster.links if (link.follower, link.subscription) == (follower, subscription))
    ends = (cluster.member(end) for link in links for end in (link.follower, link.upstream))
    return (_outage_of(end.name) for end in ends if end and end.is_down)


def join_lead(store: IncidentStore, incident_id: str) -> None:
    """After its diagnosis, in the same transaction."""
    incident = store.peek(incident_id)
    if not incident.troubles or incident.parts or incident.part_of or not store.takes_alerts(incident_id):
        return
    if incident.description is None or (lead := _lead_for(store, incident, incident.description)) is None:
        return
    with store.edit(incident_id) as part:
        part.part_of = lead.id
        part.add(Event(type="join", text=f"It is part of incident {lead.id}."))
    if lead.resolved_at:
        store.record(lead.id, Event(type="requeue", text="It was the start of a failover."))
    store.record(lead.id, Event(type="join", text=f"{incident.target} shows it too, in incident {incident.id}."))
    show_in_lead(store, incident_id)
    # What the member has shown may change the advice, as when a primary that is down has been replaced.
    store.queue.add(lead.id, incident.description.since.timestamp(), time.time())


def leave_if_lead_is_over(store: IncidentStore, incident: Incident) -> bool:
    """What still goes on must not be hidden behind an incident that has ended, unless somebody closed that."""
    if incident.part_of is None:
        return False
    with suppress(NotFound, StoreDamaged):
        if not (lead := store.peek(incident.part_of)).is_over or lead.closed:
            return False
    with store.edit(incident.id) as part:
        part.part_of = None
        part.add(Event(type="join", text=f"Incident {incident.part_of} is over, so this one stands alone."))
    return True


def has_open_part(store: IncidentStore, lead: Incident) -> bool:
    for part in lead.parts:
        with suppress(NotFound, StoreDamaged):
            if not store.peek(part.id).is_over:
                return True
    return False


def _lead_for(store: IncidentStore, incident: Incident, description: Description) -> Incident | None:
    """In a quick switchover, the old primary's outage can be over before the promotion has been diagnosed."""
    cluster = description.cluster
    failover = cluster.failover if cluster else None
    since = failover.at if failover and failover.at >= description.since.timestamp() - CATCH_UP_SECONDS else math.inf
    others = [
        other
        for member in (cluster.members if cluster else ())
        for other in store.joinable(member.name, since)
        if other.id != incident.id and _is_same_trouble(incident, other)
    ]
    for lead_id in sorted({other.part_of or other.id for other in others}, key=int):
        with suppress(NotFound, StoreDamaged):
            lead = store.peek(lead_id)
            has_just_ended = lead.resolved_at and not lead.closed and lead.resolved_at.timestamp() >= since
            if not lead.is_over or (has_just_ended and lead.target != incident.target):
                return lead
    return None


def _is_same_trouble(incident: Incident, other: Incident) -> bool:
    """Within one server, only an outage and a failover join here. The rest is for `grouping`."""
    shared = set(incident.troubles) & set(other.troubles)
    return any(incident.target != other.target or name.endswith(Metric.SERVER_UP) for name in shared)


def show_in_lead(store: IncidentStore, incident_id: str) -> Incident | None:
    """Brings what its lead says of it up to date. Returns the lead, if that has changed."""
    incident = store.peek(incident_id)
    if incident.part_of is None:
        return None
    cause = next((one for one in incident.standing_causes if one.found_by == "offline"), None)
    part = IncidentPart(
        id=incident.id,
        target=incident.target,
        title=title_of(incident),
        alerts=list(dict.fromkeys(alert.name for alert in incident.alerts)),
        severity=incident.severity,
        kind=cause.kind if cause else None,
        certainty=cause.certainty if cause else None,
        summary=cause.summary if cause else None,
        fix=cause.fix.title if cause and cause.is_active and cause.fix and cause.fix.is_on_offer else None,
        is_over=incident.is_over,
    )
    with suppress(NotFound, StoreDamaged):
        if part not in store.peek(incident.part_of).parts:
            with store.edit(incident.part_of) as lead:
                lead.parts = list(({one.id: one for one in lead.parts} | {part.id: part}).values())
            return lead
    return None
