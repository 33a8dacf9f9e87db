"""What an agent gets beside a tool's summary: whole query texts, plans and definitions."""

from collections.abc import Iterator
from dataclasses import dataclass

from diagnosis.config import Share
from diagnosis.tools.context import ToolContext
from diagnosis.tools.observations import Entry
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.plans import PlanShape
from diagnosis.tools.statements.real_plans import RealPlan
from diagnosis.tools.vacuum.tables import TableState
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Table, split_name
from monitor.db.reader import Query
from monitor.db.role_functions import ColumnShape, column_shapes
from monitor.errors import CannotSee
from monitor.sql.redaction import SHOWN_LENGTH, definition_without_literals
from profiler.plans.listing import whole_listing

SHARES_SHOWN = 3


@dataclass(frozen=True)
class _Definition:
    label: str
    definition: str


_ATTACHMENTS_QUERY = Query("table_attachments", _Definition)
_FUNCTION_QUERY = Query("function_definitions", _Definition)


def shared_sql(sql: str, share: Share) -> str:
    return " ".join(sql.split()) if share == "rows" else definition_without_literals(sql)


def details_of(context: ToolContext, entry: Entry, share: Share) -> Iterator[str]:
    found, artifact = entry.observation, entry.move.artifact
    try:
        if isinstance(found, StatementCost):
            yield from _statement(found, share)
            yield from _plan(context, artifact) if found.has_plan else ()
        elif isinstance(found, PlanShape | RealPlan):
            yield from _plan(context, artifact)
        elif isinstance(found, TableState):
            yield from _table(context, found.table, artifact.database, share)
        elif artifact.type is ArtifactType.FUNCTION:
            with context.server(artifact.database) as reader:
                *schema, name = split_name(reader, artifact.name)
                rows = reader.rows(_FUNCTION_QUERY, schema_name="".join(schema), name=name)
            yield from (shared_sql(one.definition, share) for one in rows)
    except CannotSee as failure:
        yield context.blind_spot(
            artifact.sibling(ArtifactType.PLAN) if isinstance(found, StatementCost) else artifact, failure
        )


def _statement(cost: StatementCost, share: Share) -> Iterator[str]:
    statement, example = cost.statement, cost.statement.example
    text = example.query if share == "rows" and example and not example.is_query_cut else statement.text
    if share == "rows" or len(text) > SHOWN_LENGTH:
        yield f"Its whole text: {shared_sql(text, share)}"
    clients = ", ".join(client for client, _ in statement.clients.most_common(SHARES_SHOWN))
    yield f"It runs as {statement.role} in {statement.artifact.database}{clients and f', from {clients}'}."
    if cost.usual:
        yield f"Earlier calls took {units.duration(cost.usual.seconds)}, and read {cost.usual.blocks:,.0f} blocks."
    written = {"WAL": statement.wal_bytes, "temporary files": statement.temp_bytes}
    yield from (
        f"A call writes {units.size(n / statement.calls)} of {what}."
        for what, n in written.items()
        if n and statement.calls
    )
    if len(statement.waits) > 1:
        yield f"Sampled on: {', '.join(f'{wait} {times}' for wait, times in statement.waits.most_common())}."


def _plan(context: ToolContext, query: Artifact) -> Iterator[str]:
    if (run := context.measured_if_possible(query)) is None:
        root = context.planned(query.sibling(ArtifactType.PLAN)).plan.root
        yield "Its plan, with only the planner's estimates. A write is planned as the SELECT that finds its rows:"
        yield from whole_listing(root)
        return
    source = "logged by auto_explain" if run.plan.source == "auto_explain" else "from running it once more"
    doubt = (
        ""
        if run.is_typical
        else " That is not the work that the application's calls do, so its values or settings differ."
    )
    yield f"Its real plan, {source}. It took {units.duration(run.plan.seconds)}.{doubt}"
    yield from whole_listing(run.nodes.root, run.nodes)
    if run.better:
        settings = ", ".join(f"{name} = {value}" for name, value in run.better.settings.items())
        yield f"With {settings} it takes {units.duration(run.better.plan.seconds)}:"
        yield from whole_listing(run.better.plan.root, run.better.plan)


def _table(context: ToolContext, table: Table, database: str | None, share: Share) -> Iterator[str]:
    own, parts = table.relation, table.parts
    yield (
        f"Rows: {sum(max(0, one.planner_rows) for one in parts):,.0f} to the planner, "
        f"{sum(one.live_rows for one in parts):,} live, {sum(one.dead_rows for one in parts):,} dead. "
        f"Pages: {table.pages:,}, of which {sum(one.visible_pages for one in parts):,} all-visible. "
        f"TOAST: {units.size(sum(one.toast_bytes for one in parts))}."
        + (f" Options: {', '.join(own.options)}." if own.options else "")
    )
    for index in table.indexes_on(own):
        state = f"{units.counted(index.scans, 'scan')}{'' if index.is_valid else ', INVALID'}"
        yield f"{shared_sql(index.definition, share)} ({state})"
    with context.server(database) as reader:
        shapes = column_shapes(reader, own.oid)
        attached = reader.rows(_ATTACHMENTS_QUERY, oid=own.oid)
    yield from (f"Column {c.name} {c.type}: {_statistics(shapes.get(c.bare_name))}" for c in table.columns.values())
    yield from (f"{one.label}: {shared_sql(one.definition, share)}".removesuffix(": ") for one in attached)


def _statistics(shape: ColumnShape | None) -> str:
    if shape is None:
        return "no statistics"
    figures = [f"n_distinct {shape.n_distinct:g}", f"width {shape.width}"]
    figures += [f"null_frac {shape.null_share:.2g}"] if shape.null_share else []
    figures += [f"correlation {shape.correlation:.2g}"] if shape.correlation is not None else []
    common = " ".join(f"{share:.2g}" for share in shape.common_shares[:SHARES_SHOWN])
    return ", ".join([*figures, *([f"most_common_freqs {common}"] if common else [])])
