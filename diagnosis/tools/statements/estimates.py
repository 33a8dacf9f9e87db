"""Does the planner know how many rows it is dealing with?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from psycopg import sql

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Relation, Table, column_statistics
from monitor.db.reader import Reader
from monitor.errors import QueryFailed
from monitor.signals import Sign
from monitor.sql.tokens import replace_parameters
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import Access, Scan, read_accesses
from profiler.plans.conditions import Condition, Test, index_key
from profiler.plans.explain import explain
from profiler.plans.sampling import MIN_SAMPLED, TableSample
from profiler.statements.reading_form import renumbered

WRONG_FACTOR = 10
WRONG_ROWS = 200
"""An estimate is wrong when it is out by both: the planner is often out by less, and still chooses well."""
MAX_TABLES = 8
MAX_PARTS = 3
FREQUENT_VALUES = 300


@dataclass(frozen=True)
class Estimate:
    """For one condition on one column, so that correlated columns cannot be the reason. No column: for all rows."""

    table: Table
    part: Relation
    column: str | None
    expected: float
    actual: float
    has_statistics: bool
    is_value_assumed: bool = False
    """The statement's own value was never seen, so one that the statistics miss was tried."""
    misled_into: str | None = None
    """The choice in the plan that rests on it."""
    together: tuple[str, ...] = ()
    """Instead, the columns of all the scan's conditions, where each column's own estimate is right."""

    @property
    def factor(self) -> float:
        low, high = sorted((self.expected, self.actual))
        return high / max(1, low) if high - low >= WRONG_ROWS else 1

    @property
    def summary(self) -> str:
        which = f" for {'new values of' if self.is_value_assumed else 'the condition on'} {self.column}"
        which = f" for the conditions on {', '.join(self.together)}" if self.together else which
        choice = f", and so picks {self.misled_into}" if self.misled_into else ""
        return (
            f"The planner expects {units.counted(self.expected, 'row')}{which if self.column or self.together else ''} "
            f"where there are about {self.actual:,.0f}{choice}."
        )


@dataclass(frozen=True)
class EstimateCheck(Observation):
    wrong: tuple[Estimate, ...]

    @property
    def summary(self) -> str:
        wrong = [f"{estimate.part.name}: {estimate.summary}" for estimate in self.wrong]
        return " ".join(wrong) or "The planner's row estimates agree with a sample of the rows."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.WRONG_ESTIMATE: self.wrong})


@tool(ArtifactType.PLAN)
def check_estimates(context: ToolContext, plan: Artifact) -> EstimateCheck:
    """Compares the rows that the planner expects of each table with a sample, and shows which choice rests on it."""
    planned, wrong = context.planned(plan), []
    with context.server(plan.database) as reader:
        for access in planned.accesses[:MAX_TABLES]:
            most_changed = sorted(
                access.scans, key=lambda scan: (scan.part.planner_rows >= 0, -scan.part.unanalyzed_rows)
            )
            off = []
            for scan in most_changed[:MAX_PARTS]:
                found = [e for e in _estimates(reader, planned, access, scan) if e.factor >= WRONG_FACTOR]
                found = found or _joint_estimate(reader, planned, access, scan)
                off += sorted(found, key=lambda estimate: (not estimate.misled_into, -estimate.factor))[:1]
            table = table_artifact(access.table.relation, plan.database)
            context.saw(table, " ".join(estimate.summary for estimate in off))
            context.link(plan, Edge.READS, table, *signs_if({Sign.WRONG_ESTIMATE: off}), share=1 if off else 0)
            wrong += off
    return EstimateCheck(plan, tuple(wrong))


def _estimates(reader: Reader, planned: PlannedStatement, access: Access, scan: Scan) -> Iterator[Estimate]:
    settings, table, part = planned.plan.settings, access.table, scan.part
    conditions = [
        c for c in (*scan.by_index, *scan.by_filter) if c.column in table.columns and c.test in (Test.EQUAL, Test.RANGE)
    ]
    sample = TableSample(reader, [part], [condition.key for condition in conditions], settings)

    def estimate(column: str | None, together: list[Condition]) -> Estimate:
        where = " AND ".join(f"({condition.text})" for condition in together) or "true"
        expected = explain(reader, f"SELECT FROM ONLY {part.name} WHERE {where}", settings).rows
        actual = sample.table_rows * (sample.share(together) if together else 1)
        if not sample.can_tell(expected, actual):
            actual = expected
        has_statistics = column is None or column_statistics(reader, part, table.columns[column]) is not None
        return Estimate(table, part, column, expected, actual, has_statistics)

    yield _with_consequence(estimate(None, []), scan)
    for column in dict.fromkeys(condition.key for condition in conditions):
        own = [condition for condition in conditions if condition.key == column]
        if all(map(sample.can_count, own)):
            yield _with_consequence(estimate(column, own), scan)
            continue
        for condition in own:
            parameter = condition.parameter if condition.is_operand_a_parameter else None
            if parameter and (value := _value_missed(reader, sample, table, part, condition)):
                text = replace_parameters(condition.text, {parameter: value})
                supposed = estimate(column, [replace(condition, text=text)])
                if supposed.factor >= WRONG_FACTOR and (again := _replanned(reader, planned, part, parameter, value)):
                    yield _with_consequence(replace(supposed, is_value_assumed=True), again)


def _joint_estimate(reader: Reader, planned: PlannedStatement, access: Access, scan: Scan) -> list[Estimate]:
    """The planner takes columns as independent, and knows nothing of an expression."""
    conditions = [c for c in (*scan.by_index, *scan.by_filter) if c.columns and not c.is_join]
    columns = tuple(dict.fromkeys(name for c in conditions for name in c.columns if name in access.table.columns))
    if not columns or (len(columns) == 1 and all(c.column for c in conditions)) or scan.node.runs() > 1:
        return []
    sample = TableSample(reader, [scan.part], columns, planned.plan.settings)
    counted = [condition for condition in conditions if sample.can_count(condition)]
    keys = [c.key for c in conditions if c not in counted and c.operator == "=" and sample.can_evaluate(c.key)]
    if len(counted) + len(keys) < len(conditions) or (share := sample.share(counted, keys)) * sample.size < MIN_SAMPLED:
        return []
    estimate = Estimate(
        access.table, scan.part, None, scan.node.rows, share * sample.table_rows, True, together=columns
    )
    return [_with_consequence(estimate, scan)] if estimate.factor >= WRONG_FACTOR else []


def _value_missed(
    reader: Reader, sample: TableSample, table: Table, part: Relation, condition: Condition
) -> str | None:
    """As a literal: the frequent value that the statistics know least, or the highest value that they know."""
    known = column_statistics(reader, part, table.columns[condition.key])
    if condition.operator in (">", ">="):
        value = known.highest if known else None
    elif condition.operator == "=":
        shares = dict(zip(known.common_values, known.common_shares, strict=True)) if known else {}
        seen = sample.frequent_values(condition.key, FREQUENT_VALUES)
        value = max(seen, key=lambda value: seen[value] / shares.get(value, 1e-9), default=None)
    else:
        return None
    return None if value is None else sql.Literal(value).as_string()


def _replanned(reader: Reader, planned: PlannedStatement, part: Relation, parameter: int, value: str) -> Scan | None:
    text = renumbered(replace_parameters(planned.plan.form.sql, {parameter: value}))
    try:
        plan = explain(reader, text, planned.plan.settings)
    except QueryFailed:
        return None
    return next((s for access in read_accesses(reader, plan) for s in access.scans if s.part.oid == part.oid), None)


def _with_consequence(estimate: Estimate, scan: Scan) -> Estimate:
    """A wrong estimate does no harm where the planner had no other way to go."""
    leading_keys = {index_key(index.keys[0]) for index in estimate.table.indexes_on(scan.part) if index.is_valid}
    entered_by = {condition.key for condition in scan.by_index}
    passed_over = {condition.key for condition in scan.by_filter} & leading_keys
    choice = None
    if estimate.expected < estimate.actual:
        is_looked_up = any(condition.is_join for condition in scan.by_index)
        if not is_looked_up and any(node.type == "Nested Loop" for node in scan.node.upward()):
            choice = "a nested loop"
        elif estimate.column in entered_by and passed_over:
            choice = "the wrong index"
    elif estimate.column in passed_over:
        choice = "a sequential scan" if scan.is_sequential else "the wrong index"
    return replace(estimate, misled_into=choice)
