"""Much of a table is dead rows or empty space, and queries have to read through it."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.causes.findings.vacuum_fixes import vacuum_fix
from diagnosis.fixes.actions.maintenance import ResetTableOptions
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.fixes.measures import ShowsLater
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.context import table_artifact
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.plans import PlanShape
from diagnosis.tools.vacuum.dead_rows import DeadSpace
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign
from profiler.plans.dead_space import dead_share

BLOATED_SHARE = 0.3
"""Of a table's rows that are dead. Autovacuum's default allows 20% as a matter of routine."""
MIN_COST_SHARE = 0.3
"""Of a plan's cost. With less in the bloated table, the query is slow for another reason."""
_HOLD_AUTOVACUUM_OFF = ("autovacuum_enabled", "autovacuum_vacuum")


@cause(
    knowledge=(
        "Dead rows are a cause when queries scan through them, or when they pile up and autovacuum will not "
        "remove them."
    ),
    signals=(Metric.DEAD_ROWS,),
    steps=(
        *FIND_THE_TIME,
        *(
            Step("measure_dead_space", ArtifactType.TABLE, "See how much of it is dead, and why.", signal)
            for signal in (Sign.HOLDS_DEAD_SPACE, Metric.STUCK_DEAD_ROWS, Metric.DEAD_SHARE, Sign.NAMED)
        ),
    ),
)
def find_bloat(observations: Observations) -> Iterator[Finding]:
    for space in observations.all(DeadSpace):
        # The counter keeps dead rows that pruning has already freed.
        takes_room = space.filled_share is None or 1 - space.filled_share >= BLOATED_SHARE
        is_dirty = space.has_dead_rows and dead_share(space.part) >= BLOATED_SHARE and takes_room
        is_held = space.holder and space.has_dead_rows
        if not (is_dirty or space.is_mostly_empty) or is_held or not (database := space.subject.database):
            continue
        why = (
            " Autovacuum is off for this table, or its threshold is set too high."
            if is_dirty and space.is_left_by_autovacuum
            else ""
        )
        reason, fixes = f"{space.summary}{why}", _vacuum(space, database) if is_dirty else (_repack(space),)
        headline, avoid = f"{space.part.name} is bloated", "run VACUUM FULL; it blocks every reader until it is done."
        is_read, partition = False, table_artifact(space.part, database)
        for shape in observations.all(PlanShape):
            cost = observations.about(StatementCost, shape.subject.sibling(ArtifactType.QUERY))
            reads = [
                a for a in shape.accesses if table_artifact(a.table.relation, shape.subject.database) == space.subject
            ]
            scans_it = any(a.cost_share >= MIN_COST_SHARE and (is_dirty or a.costliest.is_sequential) for a in reads)
            if cost and cost.spends_time and scans_it and cost.statement.command != "DELETE":
                is_read = True
                found = slow_statement(cost, headline, reason, replace(fixes[0], measure=None), *fixes[1:])
                yield replace(
                    found, culprit=space.subject, via=shape.subject, avoid=avoid, victims=frozenset([partition])
                )
        is_stuck = observations.shows(space.subject, Metric.STUCK_DEAD_ROWS) and space.is_left_by_autovacuum
        is_partition_of_reported = any(
            o.part.oid == space.part.oid and o.subject.name != space.part.name
            for o in observations.all(DeadSpace)
            if o is not space
        )
        if is_read or is_partition_of_reported:
            continue
        if is_stuck or observations.shows(space.subject, Sign.NAMED):
            yield Finding(
                space.subject,
                space.subject.database,
                space.subject,
                headline,
                reason,
                is_stuck or observations.shows(space.subject, Metric.DEAD_SHARE),
                0.1,
                fixes=fixes,
                avoid=avoid,
            )
        else:
            yield advice(space.subject, f"{reason} No query is slow because of it.")


def _repack(space: DeadSpace) -> Fix:
    title = f"rewrite {space.part.name} with pg_repack"
    return by_hand(title, "as much disk again as its live rows.", "the table shrinks, and scans get faster.")


def _vacuum(space: DeadSpace, database: str) -> tuple[Fix, ...]:
    part = space.part
    vacuum = vacuum_fix(database, part.name, part.oid, part.dead_rows)
    options = dict(option.split("=", 1) for option in part.options if option.startswith(_HOLD_AUTOVACUUM_OFF))
    if not options or not space.is_left_by_autovacuum:
        return (vacuum,)
    return vacuum, Fix(
        ResetTableOptions(database=database, table=part.name, table_oid=part.oid, options=options),
        "approval",
        f"restore the default autovacuum settings of {part.name}",
        "whatever those settings were meant to achieve is lost.",
        "the dead rows do not pile up again.",
        ShowsLater(when="at the next autovacuum"),
        is_follow_up=True,
    )
