"""Writes a diagnosis into its incident, keeping what earlier diagnoses published."""

from collections.abc import Collection
from itertools import pairwise

from daemon.incidents.problems import identity_of, key_of, symptoms_by_cause
from diagnosis.breakdown import breakdown_of
from diagnosis.causes.findings import Finding
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.measures import Measure
from diagnosis.search.conclusion import Diagnosis
from diagnosis.search.root_causes import Cause
from diagnosis.search.tree import Node
from diagnosis.tools.inputs import DiagnosisInputs
from diagnosis.tools.observations import Observations
from monitor import units
from monitor.artifacts import Artifact, metric_artifact
from monitor.db.facts import ServerFacts
from profiler.description import Description
from profiler.owners import owner_of
from profiler.symptoms.detection import Symptom
from reports.causes import CauseRecord, EvidenceStep, FixRecord
from reports.events import Event, Status
from reports.incident import Incident, SearchNode

DBT_FAILURES_SHOWN = 5
MAX_SYMPTOMS = 100
"""For each cause. A crowd on one row has a new lock holder every moment."""
FROM_HISTORY = "The load is as it was recorded. Plans, indexes and statistics are as they are now."
NOT_RECORDED = "Nothing was recorded in that window: give the --config or --state-dir of the service that was running."
ONLY_TOTALS = "Only Prometheus recorded that window, and it has no sessions or statements: keep the service running."
AT_THE_SOURCE = "Look at what the alert itself measures, and at its runbook."
GENERAL_NEXT_CHECK = "Look at the queries, waits and errors under Breakdown, and at what was deployed lately."


def conclude(incident: Incident, diagnosis: Diagnosis, description: Description | None = None) -> None:
    """Records the diagnosis, and what it amounts to. `description` has only this incident's symptoms."""
    record_diagnosis(incident, diagnosis, description)
    if incident.review and incident.review.total is None and incident.could_see:
        incident.blind_spots.insert(0, ONLY_TOTALS)
    elif incident.review and incident.could_see:
        incident.notes.append(FROM_HISTORY)
    elif incident.review:
        incident.blind_spots.insert(0, NOT_RECORDED)
    verdict = _verdict(incident, bool(diagnosis.causes), {advice.finding.culprit for advice in diagnosis.advice})
    record_verdict(incident, verdict)
    if verdict != "unexplained":
        return
    questions = incident.description.unchecked if incident.description else ()
    if _is_blind(incident) or (questions and not incident.alerts):
        incident.next_check = " ".join(incident.blind_spots[: None if incident.could_see else 1]) or None
    elif questions and not _has_symptom(incident):
        incident.next_check = AT_THE_SOURCE
    else:
        incident.next_check = incident.next_check or GENERAL_NEXT_CHECK


def record_verdict(incident: Incident, verdict: Status) -> None:
    if verdict != incident.lifecycle.verdict:
        incident.add(Event(type="diagnosis", outcome=verdict))


def _verdict(incident: Incident, found_causes: bool, harmless: Collection[Artifact]) -> Status:
    """The one place that says "healthy". A symptom that was looked into, and found harmless, does not prevent it."""
    standing = [cause for cause in incident.causes if cause.rejection is None]
    if found_causes or any(cause.is_active or incident.review for cause in standing):
        return "diagnosed"
    has_questions = incident.description is None or incident.description.unchecked
    if _has_symptom(incident, harmless) or has_questions or _is_blind(incident):
        return "unexplained"
    return "diagnosed" if standing else "healthy"


def _has_symptom(incident: Incident, harmless: Collection[Artifact] = ()) -> bool:
    symptoms = incident.description.symptoms if incident.description else ()
    return bool(incident.user_report) or any((s.subject or metric_artifact(s.metric)) not in harmless for s in symptoms)


def _is_blind(incident: Incident) -> bool:
    return not incident.could_see or (incident.review is not None and incident.review.total is None)


def record_diagnosis(incident: Incident, diagnosis: Diagnosis, description: Description | None = None) -> None:
    inputs = diagnosis.observations.inputs
    description = description or inputs.description
    symptoms = symptoms_by_cause(diagnosis.causes, description)
    published = {(cause.kind, cause.culprit): cause for cause in incident.offline_causes}
    last_number = max((cause.number for cause in incident.causes), default=0)
    found, events = [], []
    for cause in diagnosis.causes:
        known = published.pop(key_of(cause), None)
        last_number += known is None
        is_back = bool(known and known.ended_at and known.ended_at < description.until and cause.is_current)
        if known and known.ended_at and not is_back:
            found.append(known)
            continue
        found.append(record := cause_record(cause, diagnosis.observations, known, last_number))
        add_symptoms(record, symptoms[key_of(cause)])
        if known is None or is_back or known.certainty != record.certainty:
            events.append(Event(type="finding", cause=record.number, title=record.title, outcome=record.certainty))
        if cause.finding.is_over:
            events.append(Event(type="cause_end", cause=record.number))
    earlier = [one.model_copy(update={"is_superseded": True}) for one in published.values()]
    of_the_model = [cause for cause in incident.causes if cause.found_by == "llm"]
    incident.causes = [*found, *earlier, *of_the_model]
    incident.add(*events)
    incident.causes.sort(key=lambda cause: not cause.is_active)

    kept = _nodes_behind([*earlier, *of_the_model], incident.search)
    offset, home = max((node.id for node in kept), default=0), inputs.target.server.home_database
    incident.search = [*kept, *search_nodes(diagnosis.root, offset, home)]
    incident.inspected = list(dict.fromkeys(artifact for node in incident.search for artifact in node.read))

    unseen = [entry.blind_spot for entry in diagnosis.observations.entries.values() if entry.blind_spot]
    incident.blind_spots = list(dict.fromkeys([*inputs.description.blind_spots, *inputs.case.gaps(), *unseen]))
    incident.description, incident.notes = description, [*_dbt_failures(inputs, description), *diagnosis.notes]
    incident.breakdown = breakdown_of(diagnosis.observations)
    incident.next_check, incident.experts = diagnosis.next_check, diagnosis.summaries
    incident.cross_reviews, incident.citations = list(diagnosis.remarks), list(diagnosis.citations)
    warned = (result for result in inputs.target.check_results.values() if result.verdict == "warned")
    incident.advice = [
        *dict.fromkeys(advice.finding.summary for advice in diagnosis.advice),
        *(f"Check {result.name} warns, with {units.counted(result.rows, 'row')}." for result in warned),
        *(f"{one.source} says: {' '.join(one.advice)}" for one in diagnosis.citations if one.advice),
    ]


def add_symptoms(cause: CauseRecord, symptoms: Collection[Symptom]) -> None:
    cause.symptoms = list({identity_of(one): one for one in (*cause.symptoms, *symptoms)}.values())[-MAX_SYMPTOMS:]


def refresh_figures(record: CauseRecord, cause: Cause, diagnosis: Diagnosis) -> None:
    """For a cause that another incident's diagnosis has met again. A sequence that had hours left may be spent."""
    if cause.finding.is_confirmed:
        seen = {artifact.id: note for artifact, note in diagnosis.observations.inspected().items()}
        record.summary, record.chain = cause.finding.summary, list(cause.finding.chain)
        steps = record.evidence_steps
        record.evidence_steps = [one.model_copy(update={"seen": seen.get(one.artifact, one.seen)}) for one in steps]


def _dbt_failures(inputs: DiagnosisInputs, description: Description) -> list[str]:
    subjects = {symptom.subject.name for symptom in description.symptoms if symptom.subject}
    said = [one.sentence for one in inputs.target.dbt.project().failures.values() if one.unique_id in subjects]
    more = len(said) - DBT_FAILURES_SHOWN
    return [*said[:DBT_FAILURES_SHOWN], *([f"{units.counted(more, 'more dbt node')} failed."] if more > 0 else [])]


def cause_record(cause: Cause, observations: Observations, known: CauseRecord | None, next_number: int) -> CauseRecord:
    finding, graph, seen = cause.finding, observations.inputs.graph, observations.inspected()
    window = observations.window
    viewpoint = finding.database or observations.target.server.home_database
    edges = [None, *(graph.edge(*pair) for pair in pairwise(cause.evidence))]
    steps = [
        EvidenceStep(artifact=artifact.id_from(viewpoint), edge=edge, seen=seen.get(artifact, ""))
        for artifact, edge in zip(cause.evidence, edges, strict=True)
    ]
    record = CauseRecord(
        number=known.number if known else next_number,
        kind=cause.kind,
        object=finding.culprit.id,
        database=finding.database,
        summary=finding.summary,
        certainty="confirmed" if finding.is_confirmed else "suspected",
        evidence=[step.artifact for step in steps],
        headline=finding.headline,
        avoid=finding.avoid,
        evidence_steps=steps,
        culprit=finding.culprit,
        measure=finding.measure,
        owner=next(filter(None, (owner_of(window, step) for step in reversed(cause.evidence))), None),
        explains=None if finding.explains is None else round(finding.explains, 3),
        chain=list(finding.chain),
        changes=list(finding.changes),
        effects=list(cause.effects),
        harm=finding.harm,
        exhibits=[exhibit for exhibit in finding.exhibits if exhibit.lines],
    )
    if known:
        record.fix, record.other_fixes, record.is_first_offer = known.fix, known.other_fixes, known.is_first_offer
        record.symptoms, record.agreement, record.dispute = known.symptoms, known.agreement, known.dispute
    _update_offers(record, finding, observations.description.server)
    return record


def fix_record(fix: Fix, measure: Measure | None, server: ServerFacts | None) -> FixRecord:
    """`measure` is for a fix that has none of its own."""
    return FixRecord(
        id=fix.id,
        statements=fix.action.statements(),
        undo=fix.action.undo(),
        risk=fix.risk,
        title=fix.title,
        cost=fix.cost,
        expect=fix.expect,
        action=fix.action,
        measure=fix.measure or measure,
        command=fix.command,
        system_id=server.system_id if server else None,
        timeline=server.timeline if server else None,
        is_follow_up=fix.is_follow_up,
    )


def _update_offers(cause: CauseRecord, finding: Finding, server: ServerFacts | None) -> None:
    """A fix that did not help is not offered again. One that worked is, since the cause has come back."""
    if any(fix.is_under_way for fix in cause.fixes):
        return
    tried = {fix.id for fix in cause.fixes if fix.outcome in ("unchanged", "undone", "failed")}
    # It is only waiting for its clients, so the cause has not come back.
    tried |= {fix.id for fix in cause.fixes if fix.must_reconnect and fix.is_in_place}
    offers = [fix_record(fix, finding.measure, server) for fix in finding.fixes if fix.id not in tried]
    undone = cause.fix if cause.fix and cause.fix.outcome == "undone" and cause.fix.is_on_offer else None
    if undone and (same := next((one for one in offers if one.title == undone.title), None)):
        # The undo rewrote the rows, so the same repair must find them by their new transaction id.
        undone.action, undone.measure, undone.statements, undone.undo = (
            same.action,
            same.measure,
            same.statements,
            same.undo,
        )
    elif offers and (cause.fix is None or cause.fix.outcome == "proposed" or not offers[0].is_follow_up):
        cause.offer(offers[0])
        cause.other_fixes = [*offers[1:], *(fix for fix in cause.other_fixes if fix.outcome != "proposed")]


def _nodes_behind(causes: list[CauseRecord], nodes: list[SearchNode]) -> list[SearchNode]:
    """The part of an earlier search that read these causes' evidence."""
    evidence = {name for cause in causes for step in cause.evidence for name in (step, f"{step}@{cause.database}")}
    needed: set[int | None] = set()
    for node in reversed(nodes):
        if node.id in needed or not evidence.isdisjoint(node.read):
            needed |= {node.id, node.parent}
    return [node for node in nodes if node.id in needed]


def search_nodes(root: Node, offset: int, home: str | None) -> list[SearchNode]:
    return [_search_node(node, offset, home) for node in root.walk() if node.entry or node.pruned]


def _search_node(node: Node, offset: int, home: str | None) -> SearchNode:
    assert node.move is not None and node.parent is not None
    return SearchNode(
        id=node.id + offset,
        parent=node.parent.id + offset if node.parent.move else None,
        tool=node.move.tool.name,
        arguments={"artifact": node.move.artifact.id_from(home)} | ({"sql": node.move.sql} if node.move.sql else {}),
        read=[artifact.id_from(home) for artifact in node.entry.read] if node.entry else [],
        expert=node.expert,
        reasoner=node.reasoner,
        source=node.source,
        reason=node.reason,
        observation=node.entry.summary if node.entry else "",
        reflection=node.reflection,
        visits=node.visits,
        wins=round(node.wins, 3),
        pruned=node.pruned,
    )
