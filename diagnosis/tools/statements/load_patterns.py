"""Patterns of load that a query is part of: waits for rows or commits, heavy writes, loops and cache misses."""

from collections import Counter
from dataclasses import dataclass, replace

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.statements.costs import quoted
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.db.catalog import table_names
from monitor.signals import Metric, Sign
from monitor.sql.names import outline_of
from monitor.sql.redaction import shown_sql
from monitor.workload.pressure import ROW_WAITS, Pressure, Stall
from monitor.workload.statements import LONG_SECONDS, StatementLoad
from profiler.graph.artifact_graph import Edge
from profiler.statements.named_objects import resolve

BULK_ROWS, BULK_BYTES = 50, 2**17
"""Rows, or bytes of WAL, per call. A statement that writes this much is already batched."""

_GOVERNORS = {"IPC:SyncRep": "synchronous_standby_names"}
_FLUSH_GOVERNOR = "commit_delay"


@dataclass(frozen=True)
class LoadPattern(Observation):
    stall: Stall | None
    """None where the pattern does not last over a few seconds."""
    leads_to: Artifact | None = None

    @property
    def summary(self) -> str:
        if self.stall is None:
            return "The wait did not last."
        return (
            f"On average {units.number(self.stall.sessions)} sessions wait on {self.stall.wait}, most of them in "
            f"{quoted(self.stall.statement)}."
        )

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.STALLS: self.stall})


class RowLockWaits(LoadPattern):
    """`leads_to` is the table."""


class CommitWaits(LoadPattern):
    """`leads_to` is commit_delay, where that is set."""


class WriteLoad(LoadPattern):
    @property
    def summary(self) -> str:
        if self.stall is None:
            return "Its writes do not slow down other work."
        return f"Writes like it keep {units.number(self.stall.sessions)} sessions busy."

    @property
    def is_bulk(self) -> bool:
        """A statement that has not ended yet is one too."""
        if self.stall is None or not (statement := self.stall.statement).calls:
            return self.stall is not None and self.stall.statement.latency >= LONG_SECONDS / 4
        return statement.per_call.rows >= BULK_ROWS or statement.wal_bytes >= BULK_BYTES * statement.calls


class DominantWait(LoadPattern):
    """`leads_to` is the setting or the table that governs the wait, where one does."""


@dataclass(frozen=True)
class BufferChurn(LoadPattern):
    buffer_bytes: int = 0

    @property
    def summary(self) -> str:
        if self.stall is None:
            return "Its reads fit in shared_buffers, or cost little."
        missed = units.percent(self.stall.statement.blocks_read / self.stall.statement.blocks)
        turnovers = units.number(self.stall.sessions)
        return (
            f"Small queries such as {quoted(self.stall.statement)} miss shared_buffers on {missed} of their block "
            f"reads, and turn the whole cache over {turnovers} times a second."
        )


@dataclass(frozen=True)
class QueryLoop(Observation):
    statement: StatementLoad | None
    driver: StatementLoad | None = None
    length: float = 0

    @property
    def summary(self) -> str:
        if self.statement is None:
            return "It is not run in a loop."
        sender = next((client for client, _ in self.statement.clients.most_common(1)), f"role {self.statement.role}")
        each = f"once for each row of {quoted(self.driver)}" if self.driver else "repeatedly within one transaction"
        return (
            f"{sender} runs {quoted(self.statement)} {self.statement.rate:,.0f} times a second, {each} (about "
            f"{self.length:,.0f} calls each time)."
        )

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.RUNS_PER_ROW: self.statement})


def _pressure(context: ToolContext, metric: Metric, query: Artifact) -> Pressure:
    context.saw(query, f"SQL: {shown_sql(context.statement(query).text)}")
    pressure = context.window.pressure_during(metric, query)
    # The server's pattern is none of this statement's business, unless it was read for it.
    return pressure if context.window.series(metric, query) else replace(pressure, workload=(), samples=())


def _contended_table(context: ToolContext, pressure: Pressure, query: Artifact, *waits: str) -> Artifact | None:
    """A waiter's tuple lock names the table, which a trigger or a foreign key may hide from its statement."""
    locked: Counter[int] = Counter()
    for sample in pressure.samples:
        waiters = {s.pid for s in sample.sessions if s.wait.startswith(waits) and s.database == query.database}
        locks = [lock for lock in sample.locks if lock.pid in waiters and (lock.type == "tuple" or not lock.granted)]
        locked.update(lock.relation_oid for lock in locks if lock.relation_oid)
    with context.server(query.database) as reader:
        named = [relation.oid for relation in resolve(reader, outline_of(context.statement(query).text).relations)]
        oids = [*(oid for oid, _ in locked.most_common(1)), *named]
        names = table_names(reader, set(oids))
    return next((Artifact(ArtifactType.TABLE, names[oid], query.database) for oid in oids if oid in names), None)


@tool(ArtifactType.QUERY)
def inspect_row_waits(context: ToolContext, query: Artifact) -> RowLockWaits:
    """Counts the sessions that wait for rows which keep changing hands, and finds the table that has those rows."""
    pressure = _pressure(context, Metric.ROW_WAITERS, query)
    stall = pressure.row_contention()
    crowd = RowLockWaits(query, stall, _contended_table(context, pressure, query, *ROW_WAITS) if stall else None)
    if crowd.leads_to:
        context.link(query, Edge.BLOCKS, crowd.leads_to)
        context.saw(crowd.leads_to, crowd.summary)
    return crowd


@tool(ArtifactType.QUERY)
def inspect_commits(context: ToolContext, query: Artifact) -> CommitWaits:
    """Counts the sessions whose tiny transactions queue to commit."""
    stall = _pressure(context, Metric.COMMIT_WAITERS, query).commit_contention()
    is_delayed = stall and any(label.startswith(_FLUSH_GOVERNOR) for label in context.description.tuned_settings)
    crowd = CommitWaits(query, stall, setting_artifact(_FLUSH_GOVERNOR) if is_delayed else None)
    context.saw(query, crowd.summary)
    if crowd.leads_to:
        context.link(query, Edge.GOVERNS, crowd.leads_to, Sign.GOVERNS)
    return crowd


@tool(ArtifactType.QUERY)
def inspect_write_load(context: ToolContext, query: Artifact) -> WriteLoad:
    """Shows whether this statement's inserts or deletes, with others like them, slow down other work."""
    floods = _pressure(context, Metric.WRITE_FLOOD, query).floods()
    flood = WriteLoad(query, next((stall for stall in floods if stall.statement.artifact == query), None))
    context.saw(query, flood.summary)
    return flood


@tool(ArtifactType.QUERY)
def follow_dominant_wait(context: ToolContext, query: Artifact) -> DominantWait:
    """Finds the one wait that holds most sessions, and the setting or table that governs it."""
    pressure = _pressure(context, Metric.STALLED_SESSIONS, query)
    governing = None
    if (stall := pressure.stall()) and stall.wait in _GOVERNORS:
        governing = setting_artifact(_GOVERNORS[stall.wait])
    elif stall and stall.wait in ("Lock:relation", "LWLock:LockManager"):
        governing = _contended_table(context, pressure, query, stall.wait)
    found = DominantWait(query, stall, governing)
    context.saw(query, found.summary)
    if governing:
        context.link(query, Edge.GOVERNS, governing, Sign.GOVERNS)
    return found


@tool(ArtifactType.QUERY)
def inspect_buffer_use(context: ToolContext, query: Artifact) -> BufferChurn:
    """Shows whether small statements keep missing shared_buffers, and how often they turn them over."""
    stall = _pressure(context, Metric.BUFFER_TURNOVER, query).buffer_churn()
    churn = BufferChurn(query, stall, setting_artifact("shared_buffers") if stall else None, context.size.buffer_bytes)
    context.saw(query, churn.summary)
    if churn.leads_to:
        context.link(query, Edge.GOVERNS, churn.leads_to, Sign.GOVERNS)
    return churn


@tool(ArtifactType.QUERY)
def find_loop(context: ToolContext, query: Artifact) -> QueryLoop:
    """Shows whether a statement is sent once for each row that another returned."""
    pressure = _pressure(context, Metric.LOOPED_CALLS, query)
    statement = pressure.statement(query)
    around = pressure.loop_around(statement) if statement else None
    loop = QueryLoop(query, statement, *around) if around else QueryLoop(query, None)
    context.saw(query, loop.summary)
    return loop
