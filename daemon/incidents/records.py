"""Writes a diagnosis into its incident, keeping what earlier diagnoses published."""

from itertools import pairwise

from diagnosis.causes.findings import Finding
from diagnosis.search.conclusion import Diagnosis
from diagnosis.search.root_causes import Cause
from diagnosis.search.tree import Node
from diagnosis.tools.probe import Scene
from monitor import units
from monitor.db.facts import ServerFacts
from profiler.owners import owner_of
from reports.incident import CauseRecord, EvidenceStep, FixRecord, Incident, SearchNode

DBT_FAILURES_SHOWN = 5


def record_diagnosis(incident: Incident, diagnosis: Diagnosis, *, only_adds: bool = False) -> None:
    """`only_adds` is for a late diagnosis of a state that has passed: the causes on record know better."""
    scene = diagnosis.ledger.scene
    published = {(cause.kind, cause.culprit): cause for cause in incident.causes}
    last_number = max((cause.number for cause in incident.causes), default=0)
    found = []
    for cause in diagnosis.causes:
        known = published.pop((cause.kind, cause.finding.culprit), None)
        last_number += known is None
        found.append(known if known and only_adds else _cause_record(cause, diagnosis, known, last_number))
    earlier = [one if only_adds else one.model_copy(update={"is_superseded": True}) for one in published.values()]
    incident.causes = sorted([*found, *earlier], key=lambda cause: not cause.is_active)

    read = {artifact.id for artifact in diagnosis.ledger.inspected()}
    unread = [cause for cause in found if not read.issuperset(step.partition("@")[0] for step in cause.evidence[1:])]
    kept = _nodes_behind([*earlier, *(unread if only_adds else ())], incident.search)
    offset, home = max((node.id for node in kept), default=0), scene.target.server.home_database
    incident.search = [*kept, *(_search_node(n, offset, home) for n in diagnosis.root.walk() if n.entry or n.pruned)]
    incident.inspected = list(dict.fromkeys(artifact for node in incident.search for artifact in node.read))

    unseen = [entry.blind_spot for entry in diagnosis.ledger.entries.values() if entry.blind_spot]
    incident.blind_spots = list(dict.fromkeys([*scene.description.blind_spots, *scene.case.gaps(), *unseen]))
    incident.description, incident.notes = scene.description, [*_dbt_failures(scene), *diagnosis.notes]
    incident.next_check, incident.experts = diagnosis.next_check, diagnosis.summaries
    incident.cross_reviews, incident.citations = list(diagnosis.remarks), list(diagnosis.citations)
    warned = (result for result in scene.target.check_results.values() if result.verdict == "warned")
    incident.advice = [
        *dict.fromkeys(advice.finding.summary for advice in diagnosis.advice),
        *(f"Check {result.name} warns, with {units.counted(result.rows, 'row')}." for result in warned),
        *(f"{one.source} says: {' '.join(one.advice)}" for one in diagnosis.citations if one.advice),
    ]


def _dbt_failures(scene: Scene) -> list[str]:
    subjects = {symptom.subject for symptom in scene.description.symptoms}
    said = [one.sentence for one in scene.target.dbt.project().failures.values() if one.artifact in subjects]
    more = len(said) - DBT_FAILURES_SHOWN
    return [*said[:DBT_FAILURES_SHOWN], *([f"{units.counted(more, 'more dbt node')} failed."] if more > 0 else [])]


def _cause_record(cause: Cause, diagnosis: Diagnosis, known: CauseRecord | None, next_number: int) -> CauseRecord:
    finding, graph, seen = cause.finding, diagnosis.ledger.scene.graph, diagnosis.ledger.inspected()
    window = diagnosis.ledger.scene.window
    viewpoint = finding.database or diagnosis.ledger.scene.target.server.home_database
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
        is_healed=finding.is_over,
        owner=next(filter(None, (owner_of(window, step) for step in reversed(cause.evidence))), None),
        harm=finding.harm,
        exhibits=[exhibit for exhibit in finding.exhibits if exhibit.lines],
    )
    if known:
        record.fix, record.other_fixes, record.is_first_offer = known.fix, known.other_fixes, known.is_first_offer
        record.rejection = known.rejection
    _update_offers(record, finding, diagnosis.ledger.scene.description.server)
    return record


def _update_offers(cause: CauseRecord, finding: Finding, server: ServerFacts | None) -> None:
    """What was tried in vain is not offered again. What worked is, since the cause has come back."""
    if any(fix.is_under_way for fix in cause.fixes):
        return
    in_vain = {fix.id for fix in cause.fixes if fix.outcome in ("unchanged", "undone", "failed")}
    # It is only waiting for its clients, so the cause has not come back.
    in_vain |= {fix.id for fix in cause.fixes if fix.must_reconnect and fix.is_in_place}
    offers = [
        FixRecord(
            id=fix.id,
            statements=fix.action.statements(),
            undo=fix.action.undo(),
            risk=fix.risk,
            title=fix.title,
            cost=fix.cost,
            expect=fix.expect,
            action=fix.action,
            measure=fix.measure or finding.measure,
            command=fix.command,
            system_id=server.system_id if server else None,
            timeline=server.timeline if server else None,
            is_follow_up=fix.is_follow_up,
        )
        for fix in finding.fixes
        if fix.id not in in_vain
    ]
    if offers and (cause.fix is None or cause.fix.outcome == "proposed" or not offers[0].is_follow_up):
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
