"""A statement reads a large table to find a few rows, and no index would let it do otherwise."""

import hashlib
import re
from collections.abc import Iterator

from diagnosis.findings import CauseKind, Finding
from diagnosis.fixes import BuildIndex, Fix, NewIndex, StatementSpeedsUp
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk, Step
from diagnosis.ledger import Ledger
from diagnosis.tools.optimization.indexes import IndexTrial, IndexTrials
from diagnosis.tools.probe import table_artifact
from diagnosis.tools.storage.tables import TableState
from diagnosis.tools.workload.statements import StatementCost
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.catalog import Relation, Table
from monitor.redaction import without_literals
from monitor.signals import Metric, Sign, wait_signal
from profiler.index_design import IndexDesign

MIN_ROWS_READ = 5000
"""Fewer are scanned in well under a millisecond."""
MIN_BLOCKS_PER_CALL = 30
"""A call that really touched fewer is not running the plan that we were shown."""
MIN_SAVING = 0.5
"""Of the scan's share of the cost, by the planner's own account, where HypoPG can ask it."""
MAX_NAME_BYTES = 63

CHUNK = Chunk(
    name="missing index",
    content=(
        "A scan is at fault when it takes a large share of the database's time and throws nearly all its rows away. "
        "It is not when the table is small, when most rows are needed, or when an equal index is passed over."
    ),
    metrics=(
        Metric.SLOW_STATEMENT_LOAD,
        Metric.SEQUENTIAL_ROWS,
        Metric.ROWS_READ,
        Metric.BLOCKS_READ,
        wait_signal("IO"),
        Sign.NARROWED_SCAN,
        Sign.DISCARDS_ROWS,
    ),
    steps=(
        *FIND_THE_TIME,
        Step("try_indexes", ArtifactType.PLAN, "Count the rows that an index would spare.", Sign.NARROWED_SCAN),
        Step("inspect_table", ArtifactType.TABLE, "See whether such an index exists.", Sign.DISCARDS_ROWS),
    ),
)


def find_missing_indexes(ledger: Ledger) -> Iterator[Finding]:
    for trials in ledger.all(IndexTrials):
        plan = trials.subject
        cost = ledger.about(StatementCost, plan.sibling(ArtifactType.QUERY))
        for trial in trials.trials:
            state = ledger.about(TableState, table_artifact(trial.access.table.relation, plan.database))
            if cost and state and plan.database and _is_missing(trial, state.table, cost):
                design, name = trial.design, state.table.relation.name
                keys = without_literals(", ".join(design.keys))
                yield Finding(
                    culprit=state.subject,
                    database=plan.database,
                    via=plan,
                    headline=f"Queries on {name} are slow for want of an index",
                    summary=(
                        f"{name} has no index on ({keys}), so a statement reads about "
                        f"{units.counted(design.rows_read, 'row')} to find {max(1, design.rows_needed):,.0f}. "
                        f"It {cost.pace} and has {units.percent(cost.statement.share)} of the database's time."
                    ),
                    is_confirmed=not design.is_guess,
                    impact=cost.statement.working_load * trial.access.cost_share,
                    measure=StatementSpeedsUp(query=cost.subject, diagnosed_seconds=cost.statement.latency),
                    fixes=(_build(design, state, plan.database, trials.search_path),),
                    avoid="build it without CONCURRENTLY; that blocks writes until it is done.",
                )


def _is_missing(trial: IndexTrial, table: Table, cost: StatementCost) -> bool:
    design, statement = trial.design, cost.statement
    unserved = {part.oid for part in design.parts_without(table)}
    return (
        cost.spends_time
        and design.spares_most_rows
        and design.rows_read >= MIN_ROWS_READ
        and trial.access.costliest.part.oid in unserved
        and statement.blocks >= MIN_BLOCKS_PER_CALL * statement.calls
        and (trial.cost_ratio is None or 1 - trial.cost_ratio >= MIN_SAVING * trial.access.cost_share)
    )


def _build(design: IndexDesign, state: TableState, database: str, search_path: str) -> Fix:
    table = state.table
    parts = design.parts_without(table)
    # With some partitions indexed already, the parent would adopt those too, and our undo would drop them.
    needs_parent = table.relation.is_partitioned and len(parts) == len(table.parts)
    action = BuildIndex(
        database=database,
        method=design.method,
        keys=design.spelled_keys,
        column_types={table.columns[name].bare_name: table.columns[name].type for name in design.columns},
        search_path=None if set(design.keys) <= set(design.columns) else search_path,
        parts=tuple(_new_index(part, design) for part in parts),
        parent=_new_index(table.relation, design) if needs_parent else None,
    )
    return Fix(
        action,
        "approval",
        title=f"build an index on {table.relation.name} ({without_literals(', '.join(design.keys))})",
        cost=(
            f"it reads {units.size(sum(part.size_bytes for part in parts))} twice, blocking neither reads nor writes. "
            "Each later write has one more index to keep."
        ),
        expect="the statement is several times faster as soon as the index is built.",
    )


def _new_index(relation: Relation, design: IndexDesign) -> NewIndex:
    """A name that needs no quotes, and whose hash keeps it from meeting another."""
    words = re.sub(r"[^a-z0-9]+", "_", f"{relation.bare_name} {' '.join(design.columns)}".lower()).strip("_0123456789")
    suffix = hashlib.sha256(f"{relation.name} {design.method} {design.spelled_keys}".encode()).hexdigest()[:4]
    name = f"{words[: MAX_NAME_BYTES - 9] or 'index'}_{suffix}_idx"
    return NewIndex(
        table=relation.name, table_oid=relation.oid, name=name, qualified_name=f"{relation.quoted_schema}.{name}"
    )


KIND = CauseKind("missing_index", CHUNK, needs=(StatementCost, IndexTrials, TableState), test=find_missing_indexes)
