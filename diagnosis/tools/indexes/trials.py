"""Would an index shorten a plan's scans? It is tested on a sample of the rows, and with HypoPG where that is
installed."""

from dataclasses import dataclass, replace

from psycopg import sql

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Index, Relation, Table
from monitor.db.connection import Reader
from monitor.db.facts import Extension, find_extension
from monitor.errors import QueryFailed
from monitor.signals import Sign
from monitor.sql.redaction import without_literals
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import Access
from profiler.plans.explain import adopt, explain
from profiler.plans.index_design import IndexDesign, design_index

MIN_COST_SHARE = 0.15
"""Of a plan's cost. An index for a cheaper scan would hardly change the query."""
MIN_PAGES = 30
"""A smaller table is read about as fast as an index is."""
MAX_TRIALS = 3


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
    """The plan's cost with the hypothetical index, over its cost now. None without HypoPG."""

    @property
    def existing(self) -> list[Index]:
        """The indexes, valid or not, that would serve the costliest scan as well."""
        on_it = [*self.table.indexes_on(self.part), *self.table.indexes_on(self.table.relation)]
        return [index for index in on_it if self.design.is_served_by(index)]

    @property
    def summary(self) -> str:
        design = self.design
        hypothetical = ""
        if self.cost_ratio is not None:
            hypothetical = f" With one, the planner estimates {units.number(100 * self.cost_ratio)}% of the cost."
        return (
            f"The scan reads about {units.counted(design.rows_read, 'row')}; an index on "
            f"({without_literals(', '.join(design.keys))}) would read about {max(1, design.rows_needed):,.0f}."
            f"{hypothetical}"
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
        return signs_if({Sign.DISCARDS_ROWS: any(trial.design.spares_most_rows for trial in self.trials)})


@tool(ArtifactType.PLAN)
def try_indexes(context: ToolContext, plan: Artifact) -> IndexTrials:
    """For each costly scan of a plan, finds the index that would narrow it most, and counts the rows it would skip."""
    planned = context.planned(plan)
    with context.server(plan.database) as reader:
        trials = index_trials(reader, planned)
    link_to_tables(context, plan, trials)
    return IndexTrials(plan, tuple(trials), planned.plan.settings["search_path"])


def link_to_tables(context: ToolContext, start: Artifact, trials: list[IndexTrial]) -> None:
    for trial in trials:
        table = table_artifact(trial.table.relation, start.database)
        context.saw(table, trial.summary)
        signs = [Sign.DISCARDS_ROWS] if trial.design.spares_most_rows else []
        context.link(start, Edge.READS, table, *signs, share=trial.share)
        for index in trial.existing if trial.design.spares_most_rows else ():
            if not index.is_valid:
                found = Artifact(ArtifactType.INDEX, index.name, start.database)
                context.link(table, Edge.INDEXES, found, Sign.PASSES_OVER_INDEX)


def index_trials(reader: Reader, planned: PlannedStatement) -> list[IndexTrial]:
    costly = [
        access
        for access in planned.accesses
        if access.cost_share >= MIN_COST_SHARE and sum(scan.part.pages for scan in access.scans) >= MIN_PAGES
    ]
    hypopg, trials = find_extension(reader, "hypopg"), []
    for access in costly[:MAX_TRIALS]:
        if design := design_index(reader, access, planned.plan, planned.statement):
            scan = access.costliest
            trial = IndexTrial(access.table, scan.part, access.cost_share, design, tuple(scan.index_names))
            if hypopg and design.spares_most_rows and design.method == "btree":
                trial = replace(trial, cost_ratio=_hypothetical_cost_ratio(reader, hypopg, access, design, planned))
            trials.append(trial)
    return trials


def _hypothetical_cost_ratio(
    reader: Reader, hypopg: Extension, access: Access, design: IndexDesign, planned: PlannedStatement
) -> float | None:
    schema, plan = sql.Identifier(hypopg.schema).as_string(), planned.plan
    try:
        with reader.attempt(undo=True):
            adopt(reader, plan.settings)
            for scan in access.scans:
                definition = sql.Literal(f"CREATE INDEX ON {scan.part.name} ({', '.join(design.spelled_keys)})")
                reader.run(f"SELECT 1 FROM {schema}.hypopg_create_index({definition.as_string()})")
            return explain(reader, plan.form.sql, plan.settings).cost / plan.root.cost
    except QueryFailed:
        return None
    finally:
        # Hypothetical indexes outlive the transaction, and would spoil later plans on this connection.
        reader.run(f"SELECT {schema}.hypopg_reset() IS NULL")
