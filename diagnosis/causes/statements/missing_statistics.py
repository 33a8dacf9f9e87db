"""A table has no statistics at all, as after an upgrade or a restore, and the planner guesses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from diagnosis.causes.findings import Blame, Finding, Specificity, cause
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.causes.findings.vacuum_fixes import analyze_fix
from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.fixes.measures import ShowsLater
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.observations import Observations
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.estimates import EstimateCheck
from diagnosis.tools.statements.real_plans import RealPlan
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Relation, Table
from monitor.db.reader import Query, Reader
from monitor.db.role_functions import column_shapes
from monitor.host.server_size import PAGE_BYTES
from monitor.signals import Metric, Sign
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import Access
from profiler.plans.conditions import index_key
from profiler.plans.table_access import access_to

MIN_PAGES = 8
"""The planner's guess for a table that it knows nothing of is about this size."""
MANY_TABLES = 5
"""With this many, something happened to the whole database."""
MAX_ANALYZED = 100


class _Unknown(NamedTuple):
    name: str
    oid: int


_QUERY = Query("tables_without_statistics", _Unknown)


@dataclass(frozen=True)
class MissingStatistics(Observation):
    accesses: tuple[Access, ...]
    """The plan's, to the tables that lack them."""
    unanalyzed: dict[str, int]
    """The oids of those tables or their partitions, by name."""
    others: dict[str, int]
    """The database's other tables without any, the largest first."""
    columns: tuple[str, ...] = ()
    """Instead, what lacks them in a table that has some: a column after a change of type, or a new expression."""

    @property
    def summary(self) -> str:
        if not self.accesses:
            return "Each of its tables has statistics."
        names = self.columns or tuple(dict.fromkeys(access.table.relation.name for access in self.accesses))
        more = f" So {'does' if len(self.others) == 1 else 'do'} {units.counted(len(self.others), 'more table')}."
        listed = " and ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more of its tables"
        return f"{listed} {'lacks' if len(names) == 1 else 'lack'} statistics.{more if self.others else ''}"

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.WRONG_ESTIMATE: self.accesses})


@tool(ArtifactType.PLAN)
def find_missing_statistics(context: ToolContext, plan: Artifact) -> MissingStatistics:
    """Finds the tables and tested columns of a plan that have no statistics, and the database's other such tables."""
    accesses = context.planned(plan).accesses
    with context.server(plan.database) as reader:
        lacking = [(access, names) for access in accesses if (names := _lacking(reader, access)) is not None]
        # One small table is of no consequence, but the guesses for many multiply.
        small = [one for one in accesses if one.costliest.part.planner_rows < 0 and _is_small(one)]
        lacking += [(access, []) for access in small if 2 * len(small) > len(accesses) > 2]
        everywhere = dict(reader.rows(_QUERY, min_bytes=MIN_PAGES * PAGE_BYTES)) if lacking else {}
    tables = [access.table for access, _ in lacking]
    own = {part.name: part.oid for table in tables for part in _to_analyze(table, everywhere)}
    parts = {part.name for table in tables for part in table.parts}
    found = MissingStatistics(
        plan,
        tuple(access for access, _ in lacking),
        own,
        {name: oid for name, oid in everywhere.items() if name not in parts},
        tuple(dict.fromkeys(name for _, names in lacking for name in names)) if all(n for _, n in lacking) else (),
    )
    for table in (table_artifact(table.relation, plan.database) for table in tables):
        context.link(plan, Edge.READS, table)
        context.saw(table, found.summary)
        if len(found.others) >= MANY_TABLES and plan.database:
            context.link(table, Edge.MENTIONS, database := Artifact(ArtifactType.DATABASE, plan.database))
            context.saw(database, f"{units.counted(len(everywhere), 'table')} in it have no statistics.")
    return found


def _to_analyze(table: Table, unknown: dict[str, int]) -> list[Relation]:
    """ANALYZE of a partitioned table also does each partition."""
    parts = [part for part in table.parts if part.name in unknown]
    return parts if 0 < len(parts) < len(table.parts) else [table.relation]


def _is_small(access: Access) -> bool:
    return access.costliest.part.pages < MIN_PAGES


def _lacking(reader: Reader, access: Access) -> list[str] | None:
    """What is tested and has no statistics, or nothing for a table that has none at all. None if all have."""
    table, part = access.table, access.costliest.part
    if _is_small(access):
        return None
    if not (shapes := column_shapes(reader, part.oid)):
        return [] if part.planner_rows < 0 or access_to(reader, part).may_read else None
    tested = [table.columns[one.key] for one in access.conditions if one.key in table.columns]
    names = [f"{table.relation.name}.{column.name}" for column in tested if column.bare_name not in shapes]
    expressions = {one.key for one in access.conditions if one.key not in table.columns}
    for index in (one for one in table.indexes_on(part) if one.is_valid and not one.predicate):
        if not expressions.isdisjoint(map(index_key, index.keys)) and not column_shapes(reader, index.oid):
            names.append(f"The expression of the index {index.name}")
    is_joined = any("Join Type" in node.fields for node in access.costliest.node.upward())
    if table.relation.is_partitioned and table.relation.planner_rows < 0 and is_joined:
        names.append(f"The partitioned table {table.relation.name}, which autovacuum never analyses as a whole,")
    return names or None


@cause(
    knowledge=(
        "pg_upgrade and a restore leave no statistics, and autovacuum does not analyse a table until it changes. "
        "Every row count in the plan is then a guess."
    ),
    signals=(Metric.SLOW_STATEMENT_LOAD, Sign.WRONG_ESTIMATE),
    steps=(
        *FIND_THE_TIME,
        Step("find_missing_statistics", ArtifactType.PLAN, "See whether its tables have any.", Sign.RESTS_ON_ESTIMATES),
    ),
)
def find_unanalyzed_tables(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(MissingStatistics):
        plan, cost = found.subject, observations.about(StatementCost, found.subject.sibling(ArtifactType.QUERY))
        if not (found.accesses and cost and cost.spends_time and plan.database):
            continue
        if (consequence := _consequence(observations, found, cost)) is None:
            continue
        (effect, is_measured), table = consequence, table_artifact(found.accesses[0].table.relation, plan.database)
        is_database = len(found.others) >= MANY_TABLES
        headline = f"Queries on {table.name} are slow because statistics are missing"
        fixes = (analyze_fix(plan.database, found.unanalyzed), *_analyze_the_rest(found, plan.database))
        yield replace(
            slow_statement(cost, headline, f"{found.summary} {effect}", *fixes, via=plan),
            culprit=Artifact(ArtifactType.DATABASE, plan.database) if is_database else table,
            is_confirmed=is_measured,
            specificity=Specificity.SPECIFIC if is_measured else Specificity.CIRCUMSTANTIAL,
            blames=Blame(cost.subject, "query"),
            chain=("the query has a bad plan", "the planner guesses its row counts", "no ANALYZE has gathered them"),
            avoid="believe the plan's row counts, rewrite the query or add an index before ANALYZE has run.",
        )


def _consequence(observations: Observations, found: MissingStatistics, cost: StatementCost) -> tuple[str, bool] | None:
    """What the guess did to the plan, and whether that was measured. None where no other plan would be faster."""
    real, check = observations.about(RealPlan, found.subject), observations.about(EstimateCheck, found.subject)
    if real and (run := real.measurement) and (plan := real.plan):
        guess = plan.misestimates[0].summary if plan.misestimates else real.summary
        if run.better:
            return f"{guess} With another plan, it ran in {units.duration(run.better.plan.seconds)}.", True
        if plan.misestimates and run.plan.jit_seconds >= run.plan.seconds / 2:
            return f"{guess} The plan therefore seems costly enough to compile with JIT.", True
    if all(map(_is_small, found.accesses)):
        return None
    parts = {access.costliest.part.oid for access in found.accesses}
    if misled := [one for one in (check.wrong if check else ()) if one.misled_into and one.part.oid in parts]:
        return misled[0].summary, True
    for access in found.accesses:
        tested, scan = {condition.key for condition in access.conditions}, access.costliest
        usable = (one for one in access.table.indexes_on(scan.part) if one.is_valid and not one.predicate)
        unused = [one.name for one in usable if index_key(one.keys[0]) in tested and not scan.by_index]
        if unused and cost.statement.is_wasteful:
            return f"Its plan reads all of {scan.part.name}, although it could use {unused[0]}.", False
    is_joined = any("Join Type" in node.fields for one in found.accesses for node in one.costliest.node.upward())
    if real and not real.plan and is_joined and not found.columns:
        return "The planner has to guess how to join its tables.", False
    return None


def _analyze_the_rest(found: MissingStatistics, database: str) -> tuple[Fix, ...]:
    if not found.others:
        return ()
    title, expect = f"analyse the {units.counted(len(found.others), 'other table')} without statistics", "better plans."
    fix = replace(analyze_fix(database, found.others), measure=ShowsLater(when="in the plans of their queries"))
    if len(found.others) > MAX_ANALYZED:
        fix = by_hand(title, fix.cost, expect, "ANALYZE")
    return (replace(fix, title=title, expect=expect, is_follow_up=True),)
