"""Adds a model's opinion to an incident. It removes nothing that the offline diagnosis recorded."""

from collections.abc import Iterator

from daemon.incidents.records import cause_record, record_verdict, search_nodes
from daemon.store.incidents import IncidentStore
from diagnosis.agent.opinion import ModelCause, Opinion
from diagnosis.config import LlmConfig
from reports.causes import CauseRecord
from reports.events import MODEL, Event
from reports.incident import SUSPECTED_BY_THE_MODEL, Incident, ModelUse
from reports.markdown import title_of
from reports.redaction import for_export
from webhook.backend import Filter

EARLIER_INCIDENTS = 30


def model_use(incident: Incident, llm: LlmConfig) -> ModelUse:
    """With what its earlier diagnoses used and showed."""
    use = (incident.llm or ModelUse(name=llm.model)).model_copy(update={"name": llm.model})
    use.saw_rows |= llm.share != "shapes"
    use.saw_free_text |= llm.free_text and bool(incident.user_report)
    return use


def record_comments(incident: Incident, opinion: Opinion) -> None:
    """On the offline causes, which may be spread over several incidents."""
    for cause in incident.offline_causes:
        cause.agreement = opinion.agreements.get((cause.kind, cause.culprit), cause.agreement)
        if (dispute := opinion.disputes.get((cause.kind, cause.culprit))) and not cause.dispute:
            cause.dispute, cause.agreement = dispute, None
            incident.add(Event(type="dispute", by=MODEL, cause=cause.number))


def record_opinion(incident: Incident, opinion: Opinion) -> None:
    assert incident.llm is not None
    inputs, offset = opinion.observations.inputs, max((node.id for node in incident.search), default=0)
    incident.search += search_nodes(opinion.root, offset, inputs.target.server.home_database)
    incident.inspected = list(dict.fromkeys(artifact for node in incident.search for artifact in node.read))
    incident.llm.lines, incident.llm.reviews = opinion.lines, opinion.remarks
    incident.notes += opinion.notes
    # What was measured to be fine is no false alarm for a model to raise.
    if incident.lifecycle.verdict == "healthy" or not inputs.graph.symptoms:
        findings = (one.cause.finding for one in opinion.causes)
        incident.advice += (f"{SUSPECTED_BY_THE_MODEL} {one.culprit.id}: {one.summary}" for one in findings)
        return
    named = [(one, record) for one in opinion.causes if (record := _recorded(incident, one, opinion))]
    rest = [cause for cause in incident.causes if all(cause is not record for _, record in named)]
    firm = [cause for cause in rest if cause.certainty == "confirmed"]
    place = rest.index(firm[-1]) + 1 if firm else 0
    leading, trailing = ([record for one, record in named if one.leads is leads] for leads in (True, False))
    incident.causes = sorted([*rest[:place], *leading, *rest[place:], *trailing], key=lambda one: not one.is_active)
    if any(record.is_active for _, record in named):
        record_verdict(incident, "diagnosed")


def _recorded(incident: Incident, found: ModelCause, opinion: Opinion) -> CauseRecord | None:
    """None if an earlier conversation named that object: what a person has read or done about it stays."""
    culprit = found.cause.finding.culprit
    if any(one.found_by == "llm" and one.culprit == culprit for one in incident.causes):
        return None
    number = max((cause.number for cause in incident.causes), default=0) + 1
    record = cause_record(found.cause, opinion.observations, None, number)
    record.found_by, record.remedy = "llm", found.remedy or None
    incident.causes.append(record)
    incident.add(Event(type="finding", by=MODEL, cause=number, title=record.title, outcome=record.certainty))
    return record


def earlier_incidents(store: IncidentStore, incident: Incident) -> Iterator[str]:
    """One line for each of its target's others, the newest first, with no literal or row value."""
    for other in map(for_export, store.newest(EARLIER_INCIDENTS, only=Filter(incident.target), peeks=True)):
        if other.id != incident.id:
            start = f"Incident {other.id} of {other.opened_at:%Y-%m-%d %H:%M} UTC, {other.status}: {title_of(other)}."
            yield " ".join(" ".join([start, *map(_told, other.causes)]).split())


def _told(cause: CauseRecord) -> str:
    state = "rejected by a person" if cause.rejection is not None else cause.certainty
    fixes = (f" The fix to {fix.title}: {fix.outcome}." for fix in cause.fixes if fix.outcome != "proposed")
    return f"{cause.kind} on {cause.object} ({state}): {cause.summary}{''.join(fixes)}"
