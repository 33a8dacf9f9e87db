"""The same statement, for the same rows, does far more work than it did."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.findings import CauseKind, Exhibit, Finding, Standing
from diagnosis.fixes import Fix, by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk, Step
from diagnosis.ledger import Ledger
from diagnosis.statement_findings import slow_statement
from diagnosis.tools.configuration.changes import Changes
from diagnosis.tools.optimization.indexes import IndexTrials
from diagnosis.tools.workload.plans import PlanShape
from diagnosis.tools.workload.statements import StatementCost
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign

MORE_BLOCKS, MORE_ROWS = 5, 3

CHUNK = Chunk(
    name="plan regression",
    content="Compare a statement with its own past. If it reads far more for the same rows, ask what changed.",
    metrics=(Metric.SLOW_STATEMENT_LOAD, Metric.ROWS_READ),
    steps=(
        *FIND_THE_TIME,
        Step("compare_with_past", ArtifactType.QUERY, "See what was different while it was fast.", Sign.SLOWED_DOWN),
    ),
)
_EXPECT = "it reads as few blocks as before."
_PLAN_ANEW = by_hand(
    "run ANALYZE on its tables; if it is prepared, set plan_cache_mode = force_custom_plan for its role",
    "its plan is made anew.",
    _EXPECT,
)
_LOOK_ALIKES = (
    "missing_index",
    "poor_join",
    "temp_spill",
    "large_fetch",
    "correlated_subquery",
    "small_buffers",
    "other",
)


def find_regressions(ledger: Ledger) -> Iterator[Finding]:
    for cost in (cost for cost in ledger.all(StatementCost) if cost.spends_time):
        now, usual, changes = cost.statement.per_call, cost.usual, ledger.about(Changes, cost.subject)
        plan = cost.subject.sibling(ArtifactType.PLAN)
        if usual and changes and changes.shape_now and now.rows <= MORE_ROWS * (usual.rows + 1):
            reads_more = now.blocks >= MORE_BLOCKS * (usual.blocks + 1)
            if reads_more or changes.has_new_plan:
                reason = (
                    f"A call took {units.duration(usual.seconds)} and {units.number(usual.blocks)} blocks, and now "
                    f"needs {units.number(now.blocks)} blocks for as many rows. {changes.summary}"
                )
                before = changes.plan_before
                # With an index gone, or a table that was always read whole and has grown, the plan is not at fault.
                is_sure = (
                    before
                    and before.indexes
                    and not changes.lost_indexes
                    and (changes.has_new_plan or not before.scanned)
                )
                is_own_doing = changes.has_new_plan or not changes.definitions
                plans = (("Its plan before", before.shape), ("Its plan now", changes.shape_now)) if before else ()
                yield replace(
                    _finding(cost, reason, _way_back(changes, ledger.about(PlanShape, plan))),
                    standing=Standing.SPECIFIC if is_sure and is_own_doing else Standing.CIRCUMSTANTIAL,
                    explains=_LOOK_ALIKES if is_sure and is_own_doing else (),
                    exhibits=tuple(Exhibit(*shown) for shown in plans),
                )
                continue
        trials = ledger.about(IndexTrials, plan)
        for trial in trials.trials if trials else ():
            unused = [i for i in trial.existing if i.is_valid and i.bare_name not in trial.access.costliest.index_names]
            if unused and trial.design.spares_most_rows and not trial.design.is_guess:
                reason = f"Its plan passes over {unused[0].name}. {trial.summary} No earlier plan was recorded."
                yield replace(_finding(cost, reason, _PLAN_ANEW), is_confirmed=False, standing=Standing.CIRCUMSTANTIAL)


def _way_back(changes: Changes, shape: PlanShape | None) -> Fix:
    accesses = shape.accesses if shape else ()
    used = {
        i.name
        for a in accesses
        for i in a.table.indexes
        if i.bare_name in a.costliest.index_names and not i.enforces_something
    }
    for change in reversed(changes.definitions):
        index = change.artifact
        if change.verb == "created" and index.type is ArtifactType.INDEX and index.name in used:
            cost = "whatever it was built for is slow again, until an index suits both."
            return by_hand(f"drop the new index {index.name}", cost, _EXPECT, f"DROP INDEX CONCURRENTLY {index.name}")
    if changes.definitions or changes.settings:
        return by_hand("undo the change that came with the slowdown", "its plan is made anew.", _EXPECT)
    return _PLAN_ANEW


def _finding(cost: StatementCost, reason: str, fix: Fix) -> Finding:
    found = slow_statement(cost, "A statement has got a worse plan", reason, fix)
    return replace(found, avoid="blame the clients' retries, or add an index; it had all that it needed.")


KIND = CauseKind("plan_regression", CHUNK, (StatementCost,), find_regressions)
