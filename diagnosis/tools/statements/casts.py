"""Is a column cast before it is compared, so that its index cannot be used?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.indexes.trials import MIN_PAGES
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.statements.rewrites import tried
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Table
from monitor.db.reader import Reader
from monitor.errors import QueryFailed
from monitor.signals import Sign
from monitor.sql.tokens import parameter_numbers
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import Access
from profiler.plans.conditions import index_key
from profiler.plans.explain import PlanNode, explain
from profiler.rewrites.rules.cast_the_value import cast_the_value
from profiler.rewrites.trials import Offer

MIN_COST_SHARE = 0.3
"""Of a plan's cost. A cast in a cheaper scan is not why the query is slow."""
SCANNED_SHARE = 0.5
"""Of a table's pages: a call that touches so many is not running the index lookup that we were shown."""

_INTEGERS = ("smallint", "integer", "bigint")
_WIDER_TYPES = {
    **dict.fromkeys(_INTEGERS, ("numeric", "double precision")),
    "numeric": ("double precision",),
    "character": ("text",),
    "citext": ("text",),
    "character varying": ("bpchar",),
}
_OTHERS_SENT_AS = ("unknown", *_INTEGERS, "character varying", "text")


@dataclass(frozen=True)
class Cast:
    table: Table
    column: str
    type: str
    is_indexed: bool
    is_by_driver: bool = False
    """The text has no cast: the driver sends the value as that type."""
    is_proved: bool = True


@dataclass(frozen=True)
class Casts(Observation):
    casts: tuple[Cast, ...]
    rewrite: Offer | None = None
    """For the first of them, which is on an indexed column if any is."""

    @property
    def summary(self) -> str:
        found = [
            f"{cast.table.relation.name}.{cast.column} is {cast.table.columns[cast.column].type}, and "
            f"{'is' if cast.is_proved else 'may be'} cast to {cast.type} in every row"
            f"{' to match the type that the driver sends' if cast.is_by_driver else ''}."
            for cast in self.casts
        ]
        return " ".join(found) or "No costly scan casts its column."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.CASTS_KEY: self.casts})


@tool(ArtifactType.PLAN)
def find_casts(context: ToolContext, plan: Artifact) -> Casts:
    """Finds a column that is cast to another type before it is compared, by the text or by a parameter's type."""
    planned = context.planned(plan)
    casts = [cast for access in planned.accesses for cast in _written_casts(access)]
    if not casts:
        with context.server(plan.database) as reader:
            casts = [cast for access in planned.accesses if (cast := _driver_cast(reader, planned, access))]
    if (run := context.measured_if_possible(plan)) and run.is_typical:  # With no cast, it does as much work.
        casts = [cast for cast in casts if cast.is_proved]
    for cast in casts:
        table = table_artifact(cast.table.relation, plan.database)
        context.link(plan, Edge.READS, table)
        context.saw(table, Casts(plan, (cast,)).summary if cast.is_proved else "")
    if not (casts := sorted(casts, key=lambda cast: not cast.is_indexed)):
        return Casts(plan, ())
    column = casts[0].table.relation.oid, casts[0].table.columns[casts[0].column].bare_name
    return Casts(plan, tuple(casts), next(iter(tried(context, plan, planned, [cast_the_value], [column])), None))


def _written_casts(access: Access) -> Iterator[Cast]:
    table, scan = access.table, access.costliest
    if access.cost_share < MIN_COST_SHARE or table.pages < MIN_PAGES:
        return
    leading = {index_key(index.keys[0]) for index in table.indexes_on(scan.part) if index.is_valid}
    for condition in (*scan.by_filter, *access.by_join):
        column, type = condition.cast_column or ("", "")
        # The server only relabels a varchar as text, at no cost to its indexes.
        if column in table.columns and (table.columns[column].type, type) != ("character varying", "text"):
            yield Cast(table, column, type, is_indexed=column in leading)


def _driver_cast(reader: Reader, planned: PlannedStatement, access: Access) -> Cast | None:
    """No view shows a parameter's type. But the query id depends on it, so the right guess gives the same id."""
    statement, table = planned.statement, access.table
    scans_it = statement.per_call.blocks >= max(MIN_PAGES, SCANNED_SHARE * table.pages)
    if not scans_it or access.costliest.node.cost > table.pages / 10 or _is_same(planned.plan.root, planned):
        return None
    results = planned.plan.root.init_parameters
    count, guess = len(parameter_numbers(planned.plan.form.sql)), None
    for condition in access.costliest.by_index:
        parameter = condition.parameter
        if not parameter or parameter in results or parameter > count or condition.column not in table.columns:
            continue
        for type in _WIDER_TYPES.get(table.columns[condition.column].type.rpartition(".")[2], ()):
            guess = guess or Cast(table, condition.column, type, True, is_by_driver=True, is_proved=False)
            for others in (type, *_OTHERS_SENT_AS) if count > 1 else (type,):
                types = [type if number == parameter else others for number in range(1, count + 1)]
                with suppress(QueryFailed):
                    if _is_same(explain(reader, planned.plan.form.sql, planned.plan.settings, types), planned):
                        return Cast(table, condition.column, type, True, is_by_driver=True)
    return guess


def _is_same(root: PlanNode, planned: PlannedStatement) -> bool:
    return bool(root.fields["Query Identifier"] == planned.statement.artifact.name)
