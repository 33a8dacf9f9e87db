"""How a statement that cannot be planned reads its tables: from its text, the catalog and the scan counters."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.indexes.drops import signs_of_loss
from diagnosis.tools.indexes.trials import MIN_PAGES, IndexTrial, link_to_tables
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.relations import RELATIONS
from monitor.db.catalog import NamedRelation, Table
from monitor.db.reader import Reader
from monitor.db.role_functions import column_shapes
from monitor.signals import Sign
from monitor.sql.index_definitions import key_of
from monitor.workload.statements import StatementLoad
from profiler.graph.artifact_graph import Edge
from profiler.plans.index_design import SPARED_SHARE
from profiler.plans.lookups import Lookup, read_lookups
from profiler.plans.scan_counts import CountedLookup, Staleness, designs_without_plan, rows_in, rows_read_by
from profiler.window import Window

MAX_PARTS = 5
REREAD_FACTOR = 10
"""A plan that reads its tables' rows this many times over is looping over them."""
SLOW_JOIN_SECONDS_PER_ROW = 0.000_003
"""Several times what it takes to read and join a row once, on a slow machine."""


@dataclass(frozen=True)
class StaleTable:
    table: Table
    staleness: Staleness
    waste: str
    """What the counters show of a poor plan."""


@dataclass(frozen=True)
class TableRead:
    table: Table
    keys: tuple[str, ...]
    """All by which the statement tests, joins or first sorts its rows."""
    rows_read: float
    """For each call."""


@dataclass(frozen=True)
class ScanCounts(Observation):
    trials: tuple[IndexTrial, ...]
    stale: tuple[StaleTable, ...]
    reads: tuple[TableRead, ...] = ()

    @property
    def summary(self) -> str:
        found = [f"{trial.table.relation.name}: {trial.summary}" for trial in self.trials]
        found += [
            f"{one.table.relation.name} has changed since its last ANALYZE, and {one.waste}." for one in self.stale
        ]
        return " ".join(found) or "The counters show no scan that an index or new statistics would avoid."

    @property
    def signs(self) -> frozenset[Sign]:
        discards = any(trial.design.spares_most_rows for trial in self.trials)
        return signs_if({Sign.DISCARDS_ROWS: discards, Sign.WRONG_ESTIMATE: self.stale})


@tool(ArtifactType.QUERY, needs=Sign.UNPLANNED)
def count_scans(context: ToolContext, query: Artifact) -> ScanCounts:
    """For a statement that cannot be planned: compares the rows that scans read with those that it needs."""
    statement, rates = context.statement(query), _rows_read_each_second(context.window, query.database)
    with context.server(query.database) as reader:
        counted, trials = trials_without_plan(reader, statement, rates)
    large = [one for one in counted if one.lookup.table.pages >= MIN_PAGES]
    stale = {
        one.lookup.table.relation.oid: StaleTable(one.lookup.table, one.staleness, waste)
        for one in counted
        if one.staleness and (waste := _rereading(statement, one, counted) or _index_passed_over(one, trials))
    }
    # With new statistics the indexes that are there may do.
    trials = [_as_guess(trial) if trial.table.relation.oid in stale else trial for trial in trials]
    context.saw(query)
    link_to_tables(context, query, trials)
    for one in stale.values():
        context.link(query, Edge.READS, table_artifact(one.table.relation, query.database), Sign.WRONG_ESTIMATE)
    for table in (one.lookup.table for one in large):
        if signs := signs_of_loss(context, table, query.database):
            context.link(query, Edge.READS, table_artifact(table.relation, query.database), *signs)
    reads = (TableRead(one.lookup.table, _keys_of(one.lookup), rows_read_by(statement, one)) for one in large)
    return ScanCounts(query, tuple(trials), tuple(stale.values()), tuple(reads))


def trials_without_plan(
    reader: Reader, statement: StatementLoad, rates: Mapping[int, float]
) -> tuple[list[CountedLookup], list[IndexTrial]]:
    """`rates` gives the rows that are read of any table each second, by its oid."""
    example = statement.example
    text = example.query if example and not example.is_query_cut else statement.text

    def most_read(named: list[NamedRelation]) -> NamedRelation:
        return max(named, key=lambda one: (rates[one.oid], one.schema == "public"))

    counted = [_counted(reader, one, rates, statement) for one in read_lookups(reader, text, most_read)]
    large = [one for one in counted if one.lookup.table.pages >= MIN_PAGES]
    designs = [(one, designs_without_plan(reader, one, counted, statement)) for one in large]
    total = sum(own[0].rows_read for _, own in designs if own)
    trials = [
        IndexTrial(one.lookup.table, one.busiest, design.rows_read / total, design)
        for one, own in designs
        for design in own
        if design.rows_read
    ]
    return counted, trials


def _keys_of(lookup: Lookup) -> tuple[str, ...]:
    in_arms = (one for arms in lookup.alternatives for arm in arms for one in arm)
    conditions = (*lookup.conditions, *(condition for condition, _ in lookup.joins), *in_arms)
    return (*(one.key for one in conditions), *(key_of(key).expression for key in lookup.order[:1]))


def _as_guess(trial: IndexTrial) -> IndexTrial:
    return replace(trial, design=replace(trial.design, is_guess=True))


def _rows_read_each_second(window: Window, database: str | None) -> Counter[int]:
    """By table, through its indexes too, at the busiest. The counters come late, and in bursts."""
    rates: Counter[int] = Counter()
    for _, one in window.recorded(RELATIONS):
        if one.database == database:
            rows = Counter({table.oid: table.sequential_rows for table in one.tables})
            for index in one.indexes:
                rows[index.table_oid] += index.rows_read
            rates |= Counter({oid: round(count / one.seconds) for oid, count in rows.items()})
    return rates


def _counted(reader: Reader, lookup: Lookup, rates: Mapping[int, float], statement: StatementLoad) -> CountedLookup:
    busiest = sorted(lookup.table.parts, key=lambda part: (-rates[part.oid], -part.unanalyzed_rows))[:MAX_PARTS]
    calls_each_second = statement.rate or statement.load / max(statement.latency, 0.001)
    return CountedLookup(
        lookup,
        {part.oid: column_shapes(reader, part.oid) for part in busiest},
        {part.oid: rates[part.oid] / calls_each_second for part in lookup.table.parts if calls_each_second},
    )


def _rereading(statement: StatementLoad, stale: CountedLookup, counted: list[CountedLookup]) -> str | None:
    """As a nested loop does over new rows that the planner took for one."""
    if not stale.lookup.joins or not stale.staleness:
        return None
    rows = sum(rows_in(part) for one in counted for part in one.lookup.table.parts)
    read = max(sum(one.rows_read.values()) for one in counted)
    # The counters are those of all statements, so this one's own blocks must agree.
    if read >= REREAD_FACTOR * rows and statement.per_call.blocks >= sum(one.lookup.table.pages for one in counted):
        return f"a call reads about {read:,.0f} rows of tables that have {rows:,.0f}"
    # A loop over rows that are kept in memory shows in no counter.
    could_dominate = stale.staleness.changed_rows**2 >= REREAD_FACTOR * rows
    if could_dominate and statement.latency * statement.working_share >= SLOW_JOIN_SECONDS_PER_ROW * rows:
        return f"a call takes {units.duration(statement.latency)} to join tables of only {rows:,.0f} rows"
    return None


def _index_passed_over(counted: CountedLookup, trials: list[IndexTrial]) -> str | None:
    """One that would spare most of the rows by itself, or may, where the statistics say nothing of today's table."""
    is_unknown = counted.staleness is not None and counted.staleness.column is None
    for trial in (one for one in trials if one.table is counted.lookup.table and one.design.spares_most_rows):
        for index in (one for one in trial.table.indexes_on(trial.part) if one.is_valid and not one.predicate):
            tests = [condition for condition in counted.lookup.conditions if condition.key == index.keys[0]]
            rows_left = counted.greatest_share(tests) * rows_in(trial.part)
            if tests and (is_unknown or rows_left <= (1 - SPARED_SHARE) * trial.design.rows_read):
                return f"a call reads about {trial.design.rows_read:,.0f} rows, although it could use {index.name}"
    return None
