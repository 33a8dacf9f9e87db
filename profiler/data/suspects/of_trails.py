"""Turns the hop at which the rows first go wrong into a suspicion, with the corrections that would test it."""

from dataclasses import replace

from sqlglot import exp

from monitor import units
from monitor.data.dbt.project import artifact_of, macro_behind
from monitor.signals import Flaw
from profiler.data.case import DataSymptom, Pipeline
from profiler.data.changes.dbt_files import code_at
from profiler.data.changes.definition_history import passed_checks_unchanged
from profiler.data.corrections.suspicions import Evidence, Location, Suspicion, Variant
from profiler.data.edits.clauses import aggregated_first, edits_in, stretch_of, without_flagged_rows, zero_for_none
from profiler.data.edits.editable import name_of
from profiler.data.lineage.parsing import NOW
from profiler.data.trails.departures.departure import Departure
from profiler.data.trails.hops import Event, Hop, Problem, Trail

_FLAWS = {
    **dict.fromkeys([Event.MULTIPLIES, Event.SPREADS, Event.CROSSES, Event.DROPS, Event.UNMATCHED], Flaw.JOIN),
    **dict.fromkeys([Event.FILTERS, Event.KEEPS_SEVERAL, Event.TIES, Event.UNFILTERED], Flaw.FILTER),
    **dict.fromkeys([Event.GROUPS, Event.OVERLAPS, Event.MERGES], Flaw.AGGREGATE),
    **dict.fromkeys([Event.COMPUTES, Event.MISREADS], Flaw.EXPRESSION),
}


def suspects_at(pipeline: Pipeline, symptom: DataSymptom, departure: Departure) -> list[Suspicion]:
    """Where the rows can be read in two ways, one for each, with the question that decides between them."""
    hop, rival, is_firm = departure.hop, departure.rival, departure.is_firm
    end = departure.trail.hops[-1]
    if (
        end.event
        and not departure.is_by_elimination
        and (end is hop or end.place.problem is not Problem.TOTAL)
        and is_changed_seed(pipeline, end.relation)
    ):
        hop, rival, is_firm = end, None, True
    found = [one for own in (hop, rival) if own and (one := _suspect(pipeline, symptom, own, departure))]
    question, hops = None, departure.trail.hops
    problem = hops[0].place.problem
    passed = frozenset(one.relation for one in hops[:-1] if one.relation and not one.event)
    if found[1:] and rival:
        is_rival_upstream = hops.index(rival) > hops.index(hop)
        upstream, downstream = reversed(found) if is_rival_upstream else found
        question = (
            f"Are those rows of {upstream.relation} valid? If so, the fault is in {downstream.culprit.id}. "
            f"If not, it is in {upstream.culprit.id}."
        )
    return [
        replace(
            one,
            grade=Evidence.STRONG if is_firm else Evidence.WEAK,
            location=Location(
                symptom.check.name,
                is_firm,
                is_rival=place > 0,
                passed=passed,
                is_of_repeats=problem is Problem.REPEATED,
                is_of_nulls=problem is Problem.NULL,
                is_by_elimination=departure.is_by_elimination,
                missing_from=end.relation if end.place.problem is Problem.MISSING else None,
            ),
            alternative=question,
            variants=() if place else one.variants,
        )
        for place, one in enumerate(found)
    ]


def is_changed_seed(pipeline: Pipeline, relation: str | None) -> bool:
    node, healthy = (pipeline.lineage.node_of(relation), pipeline.healthy(relation)) if relation else (None, None)
    return bool(node and node.resource_type == "seed" and healthy and code_at(pipeline.lineage, node, healthy.at))


def _suspect(pipeline: Pipeline, symptom: DataSymptom, hop: Hop, departure: Departure) -> Suspicion | None:
    relation, lineage = hop.built_relation, pipeline.lineage
    if relation is None or hop.event is Event.LAGS:
        return None
    if departure.compared_with:
        return _of_a_disagreement(pipeline, hop, relation, departure.compared_with)
    if hop.event is Event.ORIGINATES:
        return _of_a_table(pipeline, symptom, hop, relation, departure.trail)
    if (step := hop.place.owner.step if hop.place.owner and not hop.relation else lineage.step(relation)) is None:
        return None
    flaw = _FLAWS[hop.event] if hop.event else Flaw.FILTER
    found = Suspicion(
        flaw, Evidence.WEAK, step.artifact, relation, None, "", tuple(_variants(pipeline, hop)), prior=0.9
    )
    clause = hop.clause or (None if isinstance(hop.place.source, str) else hop.place.source.args.get("from_"))
    name, stretch = name_of(step), hop.place.owner and clause and stretch_of(hop.place.owner.parsed, clause)
    if hop.place.owner and stretch and (ephemeral := hop.place.owner.ephemeral_at(stretch[0])):
        name = f"The model {ephemeral.name}"
        found = replace(found, culprit=artifact_of(ephemeral, lineage.database), author=ephemeral.unique_id)
    summary, written = (
        f"{name} {what_it_does(hop, departure)}.",
        lineage.project.nodes.get(found.author or "") or step.model,
    )
    is_computed = hop.event is Event.COMPUTES and not departure.is_by_elimination
    if is_computed and written and (macro := macro_behind(lineage.project, written, hop.place.column)):
        summary += f" That comes from the macro {macro.name}, in {macro.original_file_path}."
        found = replace(found, culprit=artifact_of(macro, lineage.database), author=macro.unique_id)
    if passed_checks_unchanged(pipeline, relation):
        shown = "may have shown" if departure.is_by_elimination else "have shown"
        summary += f" It has not changed since its checks passed, so new rows {shown} a bug that it always had."
        flaw = Flaw.LATENT
    if departure.is_by_elimination:
        summary += " If it is right, its sources disagree."
    return replace(found, flaw=flaw, summary=summary)


def what_it_does(hop: Hop, departure: Departure) -> str:
    """It follows the name of the view or model. Only the table of hops has figures, since they come from rows."""
    keys = ", ".join(dict.fromkeys(hop.place.keys.columns)) or "key"
    column, clause, side = hop.place.column, f"`{hop.label}`", hop.clause.alias_or_name if hop.clause else ""
    if (
        hop.place.owner
        and isinstance(hop.clause, exp.Join)
        and (joined := hop.place.owner.parsed.dataset_of(hop.clause.this))
    ):
        side = joined.name
    source = departure.trail.hops[-1].relation
    if departure.is_by_elimination:
        return f"is the only step on the way that changes the totals which the check compares, as it does at {clause}"
    if hop.event is None:
        return f"keeps all of the different rows that {source} has for one {keys}"
    return {
        Event.MULTIPLIES: f"multiplies rows at {clause}, because {side} has several rows for one key of the join",
        Event.SPREADS: f"counts the rows of {side} several times at {clause}",
        Event.CROSSES: f"counts the rows of {side} several times at {clause}, which matches several rows on both sides",
        Event.DROPS: f"loses the rows that find no match at {clause}",
        Event.UNMATCHED: f"{f'leaves {column} NULL in' if column else 'has'} rows that find no match at {clause}",
        Event.FILTERS: f"leaves the rows out at {clause}",
        Event.KEEPS_SEVERAL: f"keeps several rows for one {keys} at {clause}",
        Event.UNFILTERED: f"does not filter on {hop.flag and hop.flag.name}, which marks exactly the surplus rows",
        Event.TIES: f"picks any one of several rows that tie at {clause}",
        Event.GROUPS: f"makes several rows for one {keys} at {clause}",
        Event.OVERLAPS: f"gives the same {keys} from several branches of its {hop.label}",
        Event.MERGES: f"merges or leaves out rows at {clause}",
        Event.MISREADS: f"takes {column or 'its rows'} from {source}, and the check reads another source",
        Event.COMPUTES: f"computes the failing values of {column} as {clause}",
    }.get(hop.event, hop.event.value)


def _variants(pipeline: Pipeline, hop: Hop) -> list[Variant]:
    if hop.flag and hop.relation and (own := pipeline.editable(hop.relation)):
        return list(without_flagged_rows(own, hop.flag.ref, hop.flag.value))
    editable, clause = hop.place.owner, hop.clause
    if editable is None or clause is None or hop.relation:
        return []
    if hop.event is Event.MULTIPLIES:
        return [*edits_in(editable, clause), *aggregated_first(editable, clause)]
    zeros = zero_for_none(editable, clause, hop.place.column) if hop.event is Event.UNMATCHED else ()
    return [*zeros, *edits_in(editable, clause)]


def _of_a_disagreement(pipeline: Pipeline, hop: Hop, relation: str, other: str) -> Suspicion:
    lineage, column = pipeline.lineage, hop.place.column if hop.figures.rows else None
    culprit = (
        lineage.dataset(relation).column_artifact(column, lineage.database) if column else lineage.artifact(relation)
    )
    what = f"{culprit.name} already disagrees with {other}" if hop.figures.rows else f"{relation} has no rows"
    summary = (
        f"{what} for the failing keys, and nothing on the way changes the totals. The fault may be in {other} instead."
    )
    flaw = Flaw.EDITED if hop.figures.rows else Flaw.LOST_ROWS
    return Suspicion(flaw, Evidence.WEAK, culprit, relation, column, summary, (), prior=0.9)


def _of_a_table(pipeline: Pipeline, symptom: DataSymptom, hop: Hop, relation: str, trail: Trail) -> Suspicion:
    lineage, problem, keys = pipeline.lineage, hop.place.problem, list(dict.fromkeys(hop.place.keys.columns))
    table = lineage.dataset(relation)
    column = keys[0] if problem is Problem.REPEATED else hop.place.column
    field = table.columns.get(column or "")
    culprit = table.column_artifact(field.name, lineage.database) if field else lineage.artifact(relation)
    check = lineage.parse(symptom.check.query).tree
    if field is None:
        flaw, summary = Flaw.LOST_ROWS, f"{relation} has no row for some values of {table.listed(keys)} that are needed"
    elif problem is Problem.REPEATED:
        flaw, summary = Flaw.COPIES, f"{relation} has more than one row for some values of {table.listed(keys)}"
    elif problem is Problem.NULL:
        flaw, summary = Flaw.NULLS, f"{culprit.name} is already NULL in the failing rows"
    elif problem is Problem.TOTAL and not any(one.event is Event.SINGLES_OUT for one in trail.hops):
        flaw, culprit, field = Flaw.EDITED, lineage.artifact(relation), None
        summary = f"The columns that the check compares already disagree in {relation}, and arrive unchanged from there"
    elif problem is Problem.TOTAL:
        rows = units.counted(hop.figures.rows, "row")
        flaw, summary = (
            Flaw.EDITED,
            f"Every failing row takes {field.quoted} from {rows} of {relation}, which no passing row uses",
        )
    elif field.family == "time" and check.find(*NOW) and check.find(exp.Max):
        flaw, summary, culprit = Flaw.STALENESS, f"{relation} has no recent {field.quoted}", lineage.artifact(relation)
    else:
        flaw = Flaw.LABELS if field.family == "text" else Flaw.EDITED
        summary = f"The failing values come from {culprit.name}, and nothing on the way mixes them with others"
    return Suspicion(
        flaw, Evidence.WEAK, culprit, relation, field.name if field else None, f"{summary}.", (), prior=0.9
    )
