"""Does a statement read far more of an index than the rows that it finds or adds there can account for?"""

from dataclasses import dataclass

from diagnosis.tools.context import ToolContext, table_artifact
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.vacuum.tables import existing_table
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Index
from monitor.db.reader import Query, Reader
from monitor.db.role_functions import column_shapes
from monitor.signals import Sign
from monitor.workload.statements import CallCost
from profiler.graph.artifact_graph import Edge
from profiler.plans.accesses import Access, Scan, read_accesses
from profiler.plans.dead_space import PAGE_BYTES
from profiler.plans.explain import explain
from profiler.statements.named_objects import written_relation

ENTRY_OVERHEAD_BYTES = 16
"""An index tuple's header, line pointer and padding."""
BLOATED_FACTOR = 4
"""Times the size that its rows need. A B-tree in normal use is up to about twice that."""
BLOCKS_PER_ROW = 20
"""A row found through a sound index costs about five."""
MIN_BLOCKS = 100
"""Per call. Fewer take well under a millisecond."""
COMMON_SHARE = 0.2
"""Of the rows that have one value, all of which go into one hash bucket."""


@dataclass(frozen=True)
class _Size:
    size_bytes: int
    entries: float
    key_bytes: float | None


_SIZE_QUERY = Query("index_sizes", _Size)


@dataclass(frozen=True)
class HeavyIndex:
    index: Artifact
    method: str
    summary: str


@dataclass(frozen=True)
class IndexReads(Observation):
    heavy: tuple[HeavyIndex, ...]

    @property
    def summary(self) -> str:
        return " ".join(one.summary for one in self.heavy) or "Its indexes are about the size that their rows need."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.HOLDS_DEAD_SPACE: self.heavy})


@tool(ArtifactType.PLAN)
def weigh_indexes(context: ToolContext, plan: Artifact) -> IndexReads:
    """Finds an index in the plan that is mostly empty space, or has a long GIN pending list."""
    planned, heavy = context.planned(plan), []
    with context.server(plan.database) as reader:
        for access in planned.accesses if planned.statement.per_call.blocks >= MIN_BLOCKS else ():
            scan, table = _through_index(reader, planned, access), table_artifact(access.table.relation, plan.database)
            for index in (one for one in access.table.indexes_on(scan.part) if one.bare_name in scan.index_names):
                if text := _weight(reader, planned.statement.per_call, scan, index, access.costliest.is_sequential):
                    heavy.append(_reached(context, plan, table, index, text))
    return IndexReads(plan, tuple(heavy))


@tool(ArtifactType.QUERY)
def weigh_index_upkeep(context: ToolContext, query: Artifact) -> IndexReads:
    """Finds a hash index on a column with one very common value, whose overflow pages each new row has to walk."""
    statement, heavy = context.statement(query), []
    with context.server(query.database) as reader:
        if written := written_relation(reader, statement.text):
            artifact = Artifact(ArtifactType.TABLE, written.qualified_name, query.database)
            table = existing_table(reader, artifact)
            for part, index in ((p, i) for p in table.parts for i in table.indexes_on(p) if i.method == "hash"):
                column = table.columns.get(index.keys[0])
                known = column_shapes(reader, part.oid).get(column.bare_name) if column else None
                if known and (share := max(known.common_shares, default=0)) >= COMMON_SHARE:
                    blocks = statement.blocks / max(1, statement.rows)
                    text = (
                        f"Each row costs {blocks:,.0f} blocks. {index.name} is a hash index, and "
                        f"{units.percent(share)} of the rows have one value, which all go into one chain of pages."
                    )
                    heavy.append(_reached(context, query, artifact, index, text))
    context.saw(query)
    return IndexReads(query, tuple(heavy))


def _reached(context: ToolContext, start: Artifact, table: Artifact, index: Index, text: str) -> HeavyIndex:
    found = Artifact(ArtifactType.INDEX, index.name, table.database)
    context.link(start, Edge.READS, table)
    context.link(table, Edge.INDEXES, found)
    context.saw(table)
    context.saw(found, text)
    return HeavyIndex(found, index.method, text)


def _through_index(reader: Reader, planned: PlannedStatement, access: Access) -> Scan:
    """A pending list can grow so long that the planner prefers the whole table."""
    scan = access.costliest
    if not scan.is_sequential or all(index.method != "gin" for index in access.table.indexes_on(scan.part)):
        return scan
    forced = explain(reader, planned.plan.form.sql, planned.plan.settings | {"enable_seqscan": "off"})
    return next((s for one in read_accesses(reader, forced) for s in one.scans if s.part.oid == scan.part.oid), scan)


def _weight(reader: Reader, call: CallCost, scan: Scan, index: Index, is_passed_over: bool) -> str | None:
    (size,) = reader.rows(_SIZE_QUERY, oid=scan.part.oid, name=index.bare_name)
    text = f"A call reads {call.blocks:,.0f} blocks, and {index.name} is {units.size(size.size_bytes)}"
    if not is_passed_over and size.size_bytes < call.blocks * PAGE_BYTES / 2:
        return None
    entries = size.entries if index.predicate else max(scan.part.planner_rows, scan.part.live_rows)
    needed = max(1, entries) * ((size.key_bytes or 0) + ENTRY_OVERHEAD_BYTES)
    if index.method == "btree" and size.key_bytes and size.size_bytes >= BLOATED_FACTOR * needed and not is_passed_over:
        return f"{text}, where its rows need about {units.size(needed)}."
    if index.method == "gin" and scan.node.children[0].cost >= call.blocks >= BLOCKS_PER_ROW * call.rows:
        return (
            f"{text}. The planner's cost for searching this GIN index is as high, which points to a long pending list."
        )
    return None
