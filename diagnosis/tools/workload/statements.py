"""What a statement cost in the window."""

from dataclasses import dataclass

from diagnosis.tools.probe import Probe
from diagnosis.tools.registry import Observation, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Sign
from monitor.workload import StatementLoad
from profiler.description import shown_sql
from profiler.graph import Edge

MIN_WORKING_LOAD = 0.03
MIN_SHARE = 0.05
"""Below these, even a wasteful statement explains no incident."""


@dataclass(frozen=True)
class StatementCost(Observation):
    statement: StatementLoad

    @property
    def spends_time(self) -> bool:
        """Slow by its own work, and heavy enough to matter. Behind a lock queue a real load is a small share."""
        statement = self.statement
        matters = statement.share >= MIN_SHARE or statement.working_load >= 5 * MIN_WORKING_LOAD
        return statement.is_slow and statement.working_load >= MIN_WORKING_LOAD and matters

    @property
    def pace(self) -> str:
        statement = self.statement
        if statement.calls or statement.finished_durations:
            return f"takes {units.duration(statement.latency)} a call"
        return f"has been seen running for {units.duration(max(statement.running_ages, default=0))}"

    @property
    def figures(self) -> str:
        statement = self.statement
        parts = [f"It {self.pace} and has {units.percent(statement.share)} of the database's time"]
        if statement.calls:
            blocks, rows = (units.number(total / statement.calls) for total in (statement.blocks, statement.rows))
            parts.append(f"{units.counted(statement.calls, 'call')}, with {blocks} blocks and {rows} rows each")
        if statement.waits:
            wait, count = statement.waits.most_common(1)[0]
            parts.append(f"{units.percent(count / statement.waits.total())} on {wait}")
        return "; ".join(parts) + "."

    @property
    def summary(self) -> str:
        return f"{self.figures} Text: {shown_sql(self.statement.text)}"

    @property
    def signs(self) -> frozenset[Sign]:
        return frozenset([Sign.SPENDS_TIME] if self.spends_time else [])


@tool(ArtifactType.QUERY)
def inspect_statement(probe: Probe, query: Artifact) -> StatementCost:
    """Shows a statement's text, calls, latency, blocks read, waits and share of the database's time in the window."""
    cost = StatementCost(query, statement := probe.statement(query))
    clients = ", ".join(client for client, _ in statement.clients.most_common(3))
    sender = f"Role {statement.role}" + (f", sent by {clients}" if clients else "")
    text = statement.example.query if statement.example and not statement.example.is_query_cut else statement.text
    probe.saw(query, f"{cost.figures} {sender}: {shown_sql(text, keep_comments=True)}")
    probe.lead(query, Edge.RUNS, query.sibling(ArtifactType.PLAN))
    return cost
