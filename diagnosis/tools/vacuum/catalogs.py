"""The system catalogs that a query reads, and how much of each is dead."""

from dataclasses import dataclass
from typing import NamedTuple

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.reader import Query
from monitor.signals import Sign, Signal
from profiler.graph.artifact_graph import Edge

MIN_PAGES, FEW_ROWS_A_PAGE = 500, 4
"""A page of any large catalog holds 15 rows or more."""


class CatalogUse(NamedTuple):
    name: str
    pages: float
    live_rows: float
    dead_rows: float


_QUERY = Query("catalog_use", CatalogUse)


@dataclass(frozen=True)
class CatalogScans(Observation):
    table: Artifact | None = None
    """The largest that is mostly dead rows or empty space. The rest is about it."""
    pages: float = 0
    live_rows: float = 0
    dead_rows: float = 0

    @property
    def summary(self) -> str:
        if self.table is None:
            return "It reads no bloated system catalog."
        rows = f"{units.counted(self.live_rows, 'live row')} and {self.dead_rows:,.0f} dead ones"
        return f"It reads {self.table.name}, which has {rows} in {self.pages:,.0f} pages."

    @property
    def signs(self) -> frozenset[Signal]:
        return signs_if({Sign.HOLDS_DEAD_SPACE: self.table})


@tool(ArtifactType.PLAN, needs=Sign.READS_CATALOG)
def inspect_catalog_scans(context: ToolContext, plan: Artifact) -> CatalogScans:
    """Finds a system catalog that a query reads, and that is mostly dead rows or empty space."""
    with context.server(plan.database) as reader:
        uses = reader.rows(_QUERY)
    read = context.planned(plan).plan.root.catalogs
    for use in (use for use in uses if use.name in read and use.pages >= MIN_PAGES):
        if use.dead_rows >= 2 * use.live_rows or use.live_rows < FEW_ROWS_A_PAGE * use.pages:
            table = Artifact(ArtifactType.TABLE, f"pg_catalog.{use.name}", plan.database)
            found = CatalogScans(plan, table, use.pages, use.live_rows, use.dead_rows)
            context.link(plan, Edge.READS, table)
            context.saw(table, found.summary)
            return found
    return CatalogScans(plan)
