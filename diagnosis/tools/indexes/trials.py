"""Would an index shorten a plan's scans? It is tested on a sample of the rows, and with HypoPG where that is
installed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from psycopg import sql

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Index, Relation, Table
from monitor.db.facts import Extension, find_extension
from monitor.db.reader import Reader
from monitor.errors import QueryFailed
from monitor.signals import Sign
from monitor.workload.statements import StatementLoad
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import Access
from profiler.plans.constants import Constants, sightings_of
from profiler.plans.explain import PlanNode, adopt, explain
from profiler.plans.index_advice import design_indexes
from profiler.plans.index_design import IndexDesign

MIN_COST_SHARE = 0.15
"""Of a plan's cost. An index for a cheaper scan would hardly change the query."""
MINOR_COST_SHARE = 0.02
"""A scan with this much is most of what is left once the costly ones have their indexes."""
MIN_PAGES = 30
"""A smaller table is read about as fast as an index is."""
MAX_SCANS = 5
MIN_ROWS_READ = 5000
"""Fewer are scanned in well under a millisecond."""
MIN_BLOCKS_PER_CALL = 30
"""A call that read fewer is not using the plan that EXPLAIN showed."""
MIN_SAVING = 0.5
"""Of the scan's share of the cost, as the planner estimates it with HypoPG."""


@dataclass(frozen=True)
class IndexTrial:
    table: Table
    part: Relation
    """The partition that costs most to scan."""
    share: float
    """Of the statement's cost."""
    design: IndexDesign
    used_indexes: tuple[str, ...] = ()
    """By its plan, without their schemas."""
    cost_ratio: float | None = None
    """The plan's cost with the hypothetical index, over its cost now. None where HypoPG could not test it."""
    is_unused: bool = False
    """The planner would pass over the hypothetical index."""
    spares_a_join: bool = False
    """Its order lets a join stop after the first few rows."""

    @property
    def existing(self) -> list[Index]:
        """The indexes, valid or not, that would serve the costliest scan as well."""
        on_it = [*self.table.indexes_on(self.part), *self.table.indexes_on(self.table.relation)]
        return [index for index in on_it if self.design.is_served_by(index)]

    @property
    def would_help(self) -> bool:
        return not self.is_unused and (self.cost_ratio is None or 1 - self.cost_ratio >= MIN_SAVING * self.share)

    def is_costly_for(self, statement: StatementLoad) -> bool:
        """The scan is large, the index would spare most of it, and the statement's calls do read that much."""
        design = self.design
        is_large = design.rows_read >= MIN_ROWS_READ or design.heap_blocks > 0
        return design.is_worthwhile and is_large and statement.blocks >= MIN_BLOCKS_PER_CALL * statement.calls

    @property
    def summary(self) -> str:
        design = self.design
        hypothetical = " The planner would not use it." if self.is_unused else ""
        if self.cost_ratio is not None and not self.is_unused:
            hypothetical = f" With one, the planner estimates {units.number(100 * self.cost_ratio)}% of the cost."
        gain = (
            "have all that is needed of them" if design.heap_blocks else f"read about {max(1, design.rows_needed):,.0f}"
        )
        return (
            f"The scan reads about {units.counted(design.rows_read, 'row')}; {design.sort} on {design.listing} "
            f"would {gain}.{hypothetical}"
        )


@dataclass(frozen=True)
class IndexTrials(Observation):
    trials: tuple[IndexTrial, ...]
    search_path: str

    @property
    def summary(self) -> str:
        tried = [f"{trial.table.relation.name}: {trial.summary}" for trial in self.trials]
        return " ".join(tried) or "No costly scan could be narrowed by an index."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.DISCARDS_ROWS: any(trial.design.is_worthwhile for trial in self.trials)})


@tool(ArtifactType.PLAN)
def try_indexes(context: ToolContext, plan: Artifact) -> IndexTrials:
    """For each costly scan of a plan, finds the index that would narrow it most, and counts the rows it would skip."""
    planned = context.planned(plan)
    with context.server(plan.database) as reader:
        trials = index_trials(reader, planned, sightings_of(context.window, planned.statement))
    link_to_tables(context, plan, trials)
    return IndexTrials(plan, tuple(trials), planned.plan.settings["search_path"])


def link_to_tables(context: ToolContext, start: Artifact, trials: list[IndexTrial]) -> None:
    for trial in trials:
        table = table_artifact(trial.table.relation, start.database)
        context.saw(table, trial.summary)
        signs = [Sign.DISCARDS_ROWS] if trial.design.is_worthwhile else []
        context.link(start, Edge.READS, table, *signs, share=trial.share)
        for index in trial.existing if trial.design.spares_most_rows else ():
            if not index.is_valid:
                found = Artifact(ArtifactType.INDEX, index.name, start.database)
                context.link(table, Edge.INDEXES, found, Sign.PASSES_OVER_INDEX)


def index_trials(reader: Reader, planned: PlannedStatement, sightings: Sequence[str] = ()) -> list[IndexTrial]:
    """`sightings` are the texts of some of its calls, which show the values that never change."""
    plan, trials = planned.plan, list[IndexTrial]()
    constants = Constants.of(plan.form.sql, sightings)
    large = [access for access in planned.accesses if sum(scan.part.pages for scan in access.scans) >= MIN_PAGES]
    large.sort(key=lambda access: (access.ordered_join is None, -cost_share(access, plan.root)))
    stopped_join, joined_rows = None, 0.0
    for access in large[:MAX_SCANS]:
        share, scan = cost_share(access, plan.root), access.costliest
        if is_looked_up := any(node is stopped_join for node in scan.node.upward()):
            access = replace(access, by_join=tuple(replace(one, lookups=joined_rows) for one in access.by_join))
        is_extra = is_looked_up or (share < MIN_COST_SHARE and not access.ordered_join)
        if is_extra and not is_looked_up and (share < MINOR_COST_SHARE or not any(map(_is_lacking, trials))):
            continue
        for design in design_indexes(reader, access, plan, planned.statement, constants):
            trial = IndexTrial(access.table, scan.part, share, design, tuple(scan.index_names))
            if (join := access.ordered_join) and design.ordered_keys:
                trial = replace(trial, share=max(share, min(1.0, join.cost / plan.root.cost)), spares_a_join=True)
                stopped_join, joined_rows = join if _is_lacking(trial) else None, max(1.0, design.rows_needed)
            if _is_lacking(trial) or (trial.share >= MIN_COST_SHARE and not is_extra):
                trials.append(trial)
    hypopg = find_extension(reader, "hypopg")
    return _with_hypopg(reader, hypopg, trials, planned) if hypopg else trials


def cost_share(access: Access, root: PlanNode) -> float:
    """A correlated subquery runs for each row that its node tests, and the plan gives only those that pass."""
    scan = access.costliest
    subquery = next((node for node in scan.node.upward() if node.role == "SubPlan"), None)
    if not (subquery and (host := subquery.parent) and root.cost and any(one.is_join for one in scan.by_filter)):
        return access.cost_share
    repeated = host.cost - sum(child.cost for child in host.children if child.role != "SubPlan")
    subqueries = sum(child.cost for child in host.children if child.role == "SubPlan")
    own = sum(one.node.cost for one in access.scans) / max(subqueries, scan.node.cost, 1)
    return max(access.cost_share, min(1.0, own * repeated * host.runs() / root.cost))


def _is_lacking(trial: IndexTrial) -> bool:
    return trial.design.is_worthwhile and trial.part in trial.design.parts_without(trial.table)


def _with_hypopg(
    reader: Reader, hypopg: Extension, trials: list[IndexTrial], planned: PlannedStatement
) -> list[IndexTrial]:
    """All at once, since one may be of use only beside another. HypoPG has neither GIN nor GiST."""
    lacking = [trial for trial in trials if _is_lacking(trial)]
    if not lacking or any(trial.design.method != "btree" for trial in lacking):
        return trials
    schema, plan = sql.Identifier(hypopg.schema).as_string(), planned.plan
    try:
        with reader.attempt(undo=True):
            adopt(reader, plan.settings)
            oids = {id(trial): _suppose(reader, schema, trial) for trial in lacking}
            root = explain(reader, plan.form.sql, plan.settings)
    except QueryFailed:
        return trials
    finally:
        # Hypothetical indexes outlive the transaction, and would spoil later plans on this connection.
        reader.run(f"SELECT {schema}.hypopg_reset() IS NULL")
    used = {node.fields.get("Index Name", "").partition(">")[0] for node in root.walk()}

    def tested(trial: IndexTrial) -> IndexTrial:
        is_unused = not any(f"<{oid}" in used for oid in oids[id(trial)])
        # A generic plan takes a parameter for an average value, or for a third of a range. The rows returned do not.
        is_measured = trial.design.rows_needed == planned.statement.per_call.rows and not trial.design.ordered_keys
        if is_measured and any(one.parameter for one in trial.design.conditions) and is_unused:
            return trial
        return replace(trial, cost_ratio=root.cost / plan.root.cost, is_unused=is_unused)

    return [tested(trial) if id(trial) in oids else trial for trial in trials]


def _suppose(reader: Reader, schema: str, trial: IndexTrial) -> list[int]:
    """Returns the oids of the hypothetical indexes."""
    design, oids = trial.design, []
    included = f" INCLUDE ({', '.join(design.included)})" if design.included else ""
    body = f"({', '.join(design.built_keys)}){included}{f' WHERE {design.predicate}' if design.predicate else ''}"
    for part in design.parts_without(trial.table):
        definition = sql.Literal(f"CREATE INDEX ON {part.name} {body}").as_string()
        oids += [oid for (oid,) in reader.run(f"SELECT indexrelid FROM {schema}.hypopg_create_index({definition})")]
    return oids
