"""How long a query takes to plan. Unless track_planning is on, pg_stat_statements leaves that out."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.registry import Observation, tool
from diagnosis.tools.resources.settings import tuned_defaults
from diagnosis.tools.statements.real_plans import plan_as_its_session
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.db.catalog import Table
from monitor.db.reader import Query
from monitor.signals import Sign
from monitor.sql.names import names_in
from profiler.graph.artifact_graph import Edge
from profiler.plans.experiment import CLEAR_GAIN

MANY_PARTITIONS = 20
"""Each that is not pruned takes the planner some tens of microseconds."""
LONG_LIST, SECONDS_PER_COMPARISON = 500, 0.000_000_02
"""For a join, the planner compares each common value of one column with each of the other."""


class _Counted(NamedTuple):
    name: str
    common_values: int


_LIMIT_THE_SEARCH = ("geqo", "join_collapse", "from_collapse", "enable_partition", "constraint_exclusion")

_COMMON_VALUES = Query("common_value_counts", _Counted)


@dataclass(frozen=True)
class CommonValues:
    table: str
    column: str
    count: int


@dataclass(frozen=True)
class PlanningTime(Observation):
    seconds: float
    relations: int
    """In its joins, with a partitioned table counted once."""
    partitioned: Table | None
    """The table whose many partitions are planned for each call."""
    partitions: int
    partition_key: str = ""
    setting: Artifact | None = None
    """One at whose default it is planned much faster."""
    long_lists: tuple[CommonValues, ...] = ()
    """Of its join columns, where comparing them can account for the time."""

    @property
    def summary(self) -> str:
        if self.partitioned:
            table = self.partitioned
            work = f"{self.partitions:,} of the {len(table.parts):,} partitions of {table.relation.name}"
        else:
            work = units.counted(self.relations, "table")
        default = f" With {self.setting.name} at its default, it takes a fraction of that." if self.setting else ""
        return f"Planning it takes {units.duration(self.seconds)}, for {work}.{default}"

    @property
    def signs(self) -> frozenset[Sign]:
        return frozenset([Sign.MEASURED])


@tool(ArtifactType.PLAN, needs=Sign.PLANS_SLOWLY)
def time_planning(context: ToolContext, plan: Artifact) -> PlanningTime:
    """Measures how long a query takes to plan, and counts the tables and partitions that the planner considers."""
    accesses, own = context.planned(plan).accesses, plan_as_its_session(context, plan)
    # Those that are pruned only when it runs have been planned too.
    removed = sum(node.fields.get("Subplans Removed", 0) for node in own.root.walk())
    tables = {access.table.relation.oid: access.table for access in accesses}.values()
    counts = [(len(own.scans_of(part.bare_name for part in table.parts)) + removed, table) for table in tables]
    partitions, widest = max(counts, key=lambda one: (len(one[1].parts) > 1, one[0]), default=(0, None))
    partitioned = widest if widest and min(partitions, len(widest.parts)) >= MANY_PARTITIONS else None
    count = min(partitions, len(partitioned.parts)) if partitioned else 0
    seconds, key = own.planning_seconds or 0, ""
    if partitioned:
        with context.server(plan.database) as reader:
            ((key,),) = reader.run("SELECT pg_get_partkeydef(%s::oid)", (partitioned.relation.oid,))
    found = PlanningTime(
        plan, seconds, len(accesses), partitioned, count, key, _slowing_setting(context, plan, seconds)
    )
    if not (found.setting or partitioned):
        found = replace(found, long_lists=_long_lists(context, plan, seconds))
    if found.setting:
        context.link(plan, Edge.GOVERNS, found.setting, Sign.GOVERNS)
    context.saw(plan, found.summary)
    if partitioned:
        context.link(plan, Edge.READS, table := table_artifact(partitioned.relation, plan.database))
        context.saw(table, f"It has {units.counted(len(partitioned.parts), 'partition')}.")
    return found


def _long_lists(context: ToolContext, plan: Artifact, seconds: float) -> tuple[CommonValues, ...]:
    lists, planned = list[CommonValues](), context.planned(plan)
    words = set(names_in(planned.statement.text))
    with context.server(plan.database) as reader:
        for part in {one.costliest.part.oid: one.costliest.part for one in planned.accesses}.values():
            counted = reader.rows(_COMMON_VALUES, namespace=part.schema, table=part.bare_name)
            named = (one for one in counted if not words.isdisjoint(names_in(one.name)))
            lists += [CommonValues(part.name, *one) for one in named if one.common_values >= LONG_LIST]
    if 2 * SECONDS_PER_COMPARISON * sum(a.count * b.count for a, b in combinations(lists, 2)) < seconds:
        return ()
    for one in lists:
        context.link(
            plan, Edge.READS, column := Artifact(ArtifactType.COLUMN, f"{one.table}.{one.column}", plan.database)
        )
        context.saw(column, f"Its statistics list {one.count:,} common values.")
    return tuple(lists)


def _slowing_setting(context: ToolContext, plan: Artifact, seconds: float) -> Artifact | None:
    for name, default in tuned_defaults(context, plan)[1].items():
        other = plan_as_its_session(context, plan, {name: default}) if name.startswith(_LIMIT_THE_SEARCH) else None
        if other and CLEAR_GAIN * (other.planning_seconds or 0) <= seconds:
            return setting_artifact(name)
    return None
