"""A join handles vastly more pairs of rows than its result needs."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, PlannedWork, Specificity, cause
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.fixes.actions.maintenance import CreateStatistics
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost, quoted
from diagnosis.tools.statements.estimates import Estimate, EstimateCheck
from diagnosis.tools.statements.joins import Joins
from diagnosis.tools.statements.plans import PlanShape
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign, wait_signal

_REWRITES = {
    "no condition": "add the condition that joins {}",
    "no equality": "join {} on an equality; if the condition has an OR, split the query into a UNION",
    "fan-out": "aggregate each side before joining {}",
    "nested loop": "let the planner hash the join of {}: compare plain columns of one type",
}


@cause(
    knowledge=(
        "A join with no equality compares every pair, and one on a key that repeats on both sides multiplies the rows. "
        "Conditions that imply each other make the planner expect one row, and pick a nested loop."
    ),
    signals=(Metric.SLOW_STATEMENT_LOAD, wait_signal("CPU")),
    steps=(*FIND_THE_TIME, Step("inspect_joins", ArtifactType.PLAN, "Count the pairs that it handles.", Sign.JOINS)),
)
def find_poor_joins(observations: Observations) -> Iterator[Finding]:
    for joins in observations.all(Joins):
        cost = observations.about(StatementCost, joins.subject.sibling(ArtifactType.QUERY))
        check, shape = observations.about(EstimateCheck, joins.subject), observations.about(PlanShape, joins.subject)
        if not cost or not cost.spends_time:
            continue
        headline, expect = (
            f"A query has an inefficient join: {quoted(cost.statement)}",
            "the join no longer multiplies the rows that it reads.",
        )
        misled = [one for one in (check.wrong if check else ()) if one.together and one.misled_into == "a nested loop"]
        if joins.wide:
            join = joins.wide[0]
            fix = by_hand(_REWRITES[join.flaw].format(join.sides), "a change in the application.", expect)
            yield replace(
                slow_statement(cost, headline, joins.summary, fix), planned_work=PlannedWork(join.pairs, cost.statement)
            )
        elif misled and joins.subject.database:
            reason = f"{misled[0].part.name}: {misled[0].summary}"
            yield slow_statement(cost, headline, reason, _more_statistics(misled[0], joins.subject.database, expect))
        elif shape and cost.is_heavy and "Join Type" in shape.costliest_node.fields:
            reason = (
                f"Most of its plan's cost is in a {shape.costliest_node.type}, and no more specific cause was found."
            )
            fix = by_hand(
                "filter or aggregate before the join, or run the query less often",
                "a change in the application.",
                expect,
            )
            yield replace(
                slow_statement(cost, headline, reason, fix), is_confirmed=False, specificity=Specificity.CIRCUMSTANTIAL
            )


def _more_statistics(estimate: Estimate, database: str, expect: str) -> Fix:
    part, columns, cost = estimate.part, estimate.together, "ANALYZE takes a little longer."
    if len(columns) < 2:
        return by_hand("run CREATE STATISTICS on the expression", cost, expect)
    action = CreateStatistics(
        database=database,
        table=part.name,
        table_oid=part.oid,
        quoted_schema=part.quoted_schema,
        name=f"together_{hashlib.sha256(f'{part.name} {columns}'.encode()).hexdigest()[:8]}",
        columns=columns,
    )
    return Fix(action, "approval", f"create extended statistics on {', '.join(columns)}", cost, expect)
