"""What a statement writes to temporary files."""

from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.settings import overrides_for
from monitor.host.server_size import PAGE_BYTES
from monitor.signals import Sign
from profiler.graph.artifact_graph import Edge

DEFAULT_WORK_MEM_BYTES = 4 * 2**20
"""PostgreSQL's default. A lower value was set by somebody, and is too low on any server."""


@dataclass(frozen=True)
class Spill(Observation):
    bytes_per_call: float
    """0 while no call has ended."""
    work_mem_bytes: int

    @property
    def is_starved(self) -> bool:
        return self.work_mem_bytes < DEFAULT_WORK_MEM_BYTES

    @property
    def summary(self) -> str:
        amount = units.size(self.bytes_per_call) if self.bytes_per_call else "its rows"
        return f"Each call writes {amount} to temporary files."

    @property
    def signs(self) -> frozenset[Sign]:
        return frozenset([Sign.SPILLS])


@tool(ArtifactType.QUERY)
def inspect_spill(context: ToolContext, query: Artifact) -> Spill:
    """Shows how much a statement writes to temporary files, and the work_mem that its role has."""
    statement = context.statement(query)
    with context.server() as reader:
        own = overrides_for(reader, statement.settings_role, query.database).get(
            "work_mem", context.setting("work_mem")
        )
        # A setting can be spelled in ways that pg_size_bytes refuses, so the server spells it anew.
        ((work_mem,),) = reader.run("SELECT pg_size_bytes(set_config('work_mem', %s, true))", (own,))
    spill = Spill(query, PAGE_BYTES * statement.temp_blocks / max(1, statement.calls), work_mem)
    context.saw(query, spill.summary)
    context.link(query, Edge.GOVERNS, setting_artifact("work_mem"), Sign.GOVERNS)
    return spill
