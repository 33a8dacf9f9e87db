"""What a statement cost in the window."""

import re
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Sign
from monitor.sql.classification import LOADS, WRITES
from monitor.workload.statements import NOTICEABLE_SECONDS, SLOWDOWN, CallCost, StatementLoad
from profiler.baselines.usual_plans import usual_cost
from profiler.description import shown_sql
from profiler.graph.artifact_graph import Edge

MIN_WORKING_LOAD = 0.03
MIN_SHARE = 0.05
"""Below these, even a wasteful statement explains no incident."""
HEAVY_LOAD = 0.2
"""For work that may be just what was asked for, such as a report: it must keep this much of a core busy."""
SPILLED_BLOCKS = 16


@dataclass(frozen=True)
class StatementCost(Observation):
    statement: StatementLoad
    usual: CallCost | None = None

    @property
    def spends_time(self) -> bool:
        """Slow by its own work, and heavy enough to matter. Behind a lock queue a real load is a small share."""
        statement = self.statement
        matters = statement.share >= MIN_SHARE or statement.working_load >= 5 * MIN_WORKING_LOAD
        is_worth_a_look = statement.latency >= NOTICEABLE_SECONDS / 2 and statement.working_load >= HEAVY_LOAD
        return is_worth_a_look or (statement.is_slow and statement.working_load >= MIN_WORKING_LOAD and matters)

    @property
    def is_heavy(self) -> bool:
        return self.statement.is_slow and self.statement.working_load >= HEAVY_LOAD

    @property
    def has_plan(self) -> bool:
        return re.search(r"\b(select|update|delete|table)\b", self.statement.text, re.IGNORECASE) is not None

    @property
    def has_slowed(self) -> bool:
        return self.usual is not None and self.statement.latency >= SLOWDOWN * self.usual.seconds

    @property
    def spills(self) -> bool:
        statement = self.statement
        is_counted = statement.temp_blocks >= SPILLED_BLOCKS * max(1, statement.calls)
        return is_counted or statement.share_waiting("IO:BufFile", "IO:Buffile") >= 0.1

    @property
    def toll(self) -> str:
        return f"The statement {self.pace} and has {units.percent(self.statement.share)} of the database's time."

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
        command, is_slow = self.statement.command, self.spends_time
        return signs_if(
            {
                Sign.SPENDS_TIME: is_slow,
                Sign.SLOWED_DOWN: is_slow and self.has_slowed,
                Sign.SPILLS: is_slow and self.spills,
                Sign.INSERTS_WASTEFULLY: is_slow and command in LOADS and self.statement.is_wasteful,
                Sign.REMOVES_KEYS: is_slow and command in ("DELETE", "UPDATE", "MERGE"),
                Sign.WRITES_HEAVILY: command in WRITES and self.statement.working_load >= MIN_WORKING_LOAD,
            }
        )


@tool(ArtifactType.QUERY)
def inspect_statement(context: ToolContext, query: Artifact) -> StatementCost:
    """Shows a statement's text, calls, latency, blocks read, waits and share of the database's time in the window."""
    statement = context.statement(query)
    cost = StatementCost(
        query, statement, usual_cost(context.window, statement) if statement.working_load >= MIN_WORKING_LOAD else None
    )
    clients = ", ".join(client for client, _ in statement.clients.most_common(3))
    sender = f"Role {statement.role}" + (f", sent by {clients}" if clients else "")
    text = statement.example.query if statement.example and not statement.example.is_query_cut else statement.text
    context.saw(query, f"{cost.figures} {sender}: {shown_sql(text)}")
    context.link(
        query,
        Edge.RUNS,
        query.sibling(ArtifactType.PLAN),
        *signs_if({Sign.SPENDS_TIME: cost.spends_time and cost.has_plan}),
    )
    return cost
