"""A query spends its time in a function, trigger, row security policy or check constraint."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, Specificity, cause
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.nested import FunctionBody, NestedCode, Routine
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric, Sign


@cause(
    knowledge=("A query that takes far longer than its plan accounts for spends the time in code that it invokes."),
    signals=(Metric.SLOW_STATEMENT_LOAD,),
    steps=(
        *FIND_THE_TIME,
        Step(
            "find_nested_work",
            ArtifactType.QUERY,
            "List the functions, triggers and policies that it invokes.",
            Sign.SPENDS_TIME,
        ),
        Step("inspect_function", ArtifactType.FUNCTION, "See what in it is slow.", Sign.RUNS_INSIDE),
    ),
)
def find_slow_code(observations: Observations) -> Iterator[Finding]:
    changed = {change.artifact for change in observations.description.changed_definitions}
    for code in (code for code in observations.all(NestedCode) if code.routines):
        cost = observations.about(StatementCost, code.subject)
        if not cost or not cost.spends_time:
            continue
        bodies = {r: observations.about(FunctionBody, r.function) if r.function else None for r in code.routines}
        ranks = {routine: _suspicion(routine, body, changed) for routine, body in bodies.items()}
        routine = max(ranks, key=ranks.__getitem__)
        culprit, body = routine.hook or routine.function, bodies[routine]
        counted_seconds, is_new, looks_slow, _, does_work = ranks[routine]
        # A change to a function can also change the plan, which then accounts for the time by itself.
        has_reason = bool(counted_seconds or looks_slow or (is_new and code.exceeds_its_plan))
        # All that time has to go somewhere, and this is the only code that does any work.
        has_reason |= code.far_exceeds_its_plan and does_work > 0 and code.planned_seconds is not None
        if culprit is None or not (code.exceeds_its_plan or has_reason):
            continue
        if body and body.is_trivial and not has_reason and routine.hook and routine.hook.type is ArtifactType.TRIGGER:
            continue
        calls = f", which calls {routine.function.name}" if routine.hook and routine.function else ""
        reason = f"The query invokes {culprit.type} {culprit.name}{calls}. {body.summary if body else ''}".strip()
        title = f"make {culprit.name} faster, or move its work out of the query"
        fix = by_hand(title, "work for its owner.", "the query no longer spends its time there.")
        # With its plan unseen, the time may as well be the statement's own.
        is_unplanned = observations.shows(code.subject, Sign.UNPLANNED) and cost.has_plan
        is_measured = not is_unplanned or bool(body and body.counted_seconds)
        is_alone = list(ranks.values()).count(ranks[routine]) == 1
        yield replace(
            slow_statement(cost, f"The {culprit.type} {culprit.name} makes a query slow", reason, fix),
            culprit=culprit,
            is_confirmed=code.exceeds_its_plan and has_reason and is_alone and is_measured,
            specificity=Specificity.SPECIFIC if code.exceeds_its_plan and has_reason else Specificity.CIRCUMSTANTIAL,
            variant="dominant" if code.far_exceeds_its_plan else "",
            avoid="drop or disable it before you know what it protects.",
        )


def _suspicion(routine: Routine, body: FunctionBody | None, changed: set[Artifact]) -> tuple[float, ...]:
    """The server's own count of its time, where there is one, outranks what its text suggests."""
    is_new = not changed.isdisjoint([routine.hook, routine.function])
    if body is None:
        return 0, is_new, routine.function is None, 0, 1
    return body.counted_seconds, is_new, bool(body.signs), body.inner_cost if body.signs else 0, not body.is_trivial
