"""A subscription's workers, and why they get nowhere."""

import re
from contextlib import suppress
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.subscriptions import SUBSCRIPTIONS, SubscribedTable, SubscriptionState
from monitor.db.role_functions import column_shapes
from monitor.errors import CannotSee
from monitor.logs.parse import LogEntry
from monitor.signals import Sign
from monitor.sql.redaction import without_literals
from profiler.graph.artifact_graph import Edge

# The first that fits wins. The publisher's own errors come quoted inside the worker's.
_ERRORS = {
    "duplicate_key": "^duplicate key value|conflict=(insert_exists|update_exists|multiple_unique_conflicts)",
    "missing_column": "is missing replicated column",
    "missing_table": 'target relation ".*" does not exist',
    "no_identity": "has neither REPLICA IDENTITY|did not send replica identity",
    "lost_slot": 'replication slot ".*" does not exist|can no longer .* replication slot|has already been removed',
    "busy_slot": 'replication slot ".*" is active for',
    "missing_publication": 'publication ".*" does not exist',
    "max_worker_processes": "out of background worker slots",
    "max_logical_replication_workers": "out of logical replication worker slots",
    "no_capacity": "slots are in use|free replication state slot|exceeds max_wal_senders",
    "publisher_timeout": "^could not .*due to statement timeout",
    "unreachable": "could not connect to the publisher|due to timeout|server closed the connection",
    "denied_there": "^could not .*permission denied",
    "denied": "^permission denied|cannot SET ROLE|row-level security",
    "rejected_row": "violates .* constraint|^invalid input|^value too long|out of range|^no partition of",
}
WORKER_LIMITS = ("max_worker_processes", "max_logical_replication_workers")
# In our own words, since libpq's quote parts of the connection string.
_CONNECTION_ERRORS = {
    "password": "it rejects the password",
    "pg_hba": "its pg_hba.conf does not admit this server",
    "refused|No such file": "it refuses the connection",
    "translate host|resolve": "its host name does not resolve",
    "timed out|timeout|No route|unreachable": "it does not answer",
    "does not exist": "it has no such role or database",
    "replication role|REPLICATION attribute|WAL sender": "the role lacks the REPLICATION attribute there",
    "starting up|shutting down|closed the connection": "it is stopping or starting",
}
_CONSTRAINT = re.compile(r'(?:unique constraint|unique index) "(.*?)"')
_KEY = re.compile(r"(?:[Kk]ey|Failing) \((.*?)\)=")
_COLUMNS = re.compile(r"is missing replicated columns?: (.*)")


@dataclass(frozen=True)
class SubscriptionProgress(Observation):
    state: SubscriptionState
    """As last seen in trouble, or else as last seen."""
    is_over: bool
    blocker: str | None = None
    rows_read_a_change: float | None = None
    """By the table's counters, which say nothing until a transaction has been applied."""
    distinct_column: str | None = None
    """Of a table with no key: a column in which ANALYZE found no two rows alike. Quoted."""

    @property
    def entry(self) -> LogEntry | None:
        is_of_errors = self.state.trouble in ("failing", "disabled", "maybe_disabled", "no_worker")
        return self.state.failure.entry if self.state.failure and is_of_errors else None

    @property
    def error(self) -> str | None:
        """Its sort, where the log has it."""
        if self.entry is None:
            return None
        return next((name for name, words in _ERRORS.items() if re.search(words, self.entry.message)), "other")

    @property
    def table_name(self) -> str:
        state = self.state
        logged = state.failure and (state.failure.named_table or state.failure.copied_table)
        return state.table.name if state.table else logged or "a table"

    @property
    def is_first_copy(self) -> bool:
        state = self.state
        return bool(state.failure.copied_table if state.failure else state.table and state.table.is_unsynced)

    @property
    def missing_columns(self) -> str:
        return found[1] if self.entry and (found := _COLUMNS.search(self.entry.message)) else ""

    @property
    def effect(self) -> str:
        """A clause on what the subscription does."""
        state, table = self.state, self.table_name
        match state.trouble:
            case "failing":
                what = f"its first copy of {table}" if self.is_first_copy else "its apply worker"
                is_first = len(state.failed_at) == 1 and state.subscription.errors <= 1
                return f"{what} has failed" if is_first else f"{what} fails each time that it is retried"
            case "disabled":
                return "it disabled itself at an error"
            case "maybe_disabled":
                return "it is disabled, has disable_on_error set, and has had an error"
            case "no_worker":
                return f"no worker copies {table}" if state.table else "it has no apply worker that is connected"
            case "copy_waits":
                return f"its first copy of {table} does not begin"
            case "blocked":
                waited = units.duration(max(worker.blocked_seconds for worker in state.workers))
                return f"its worker has waited {waited} for a lock" + (f" on {table}" if state.table else "")
            case "scanning":
                behind = units.duration(max(worker.queued_seconds for worker in state.workers))
                return f"its apply worker is at least {behind} behind"
        return "it is enabled, and its workers run" if state.subscription.is_enabled else "somebody has disabled it"

    @property
    def reasons(self) -> tuple[str, ...]:
        """Clauses, each the reason for the one before."""
        state = self.state
        if state.trouble == "blocked" and self.blocker:
            return (f"{self.blocker} holds that lock",)
        if state.trouble == "scanning" and state.table:
            rows = units.counted(self.rows_read_a_change or state.table.rows, "row")
            reads = f"it reads {'' if self.rows_read_a_change else 'up to '}{rows} of {state.table.name}"
            return f"{reads} for each row that it updates or deletes", "that table has no replica identity index here"
        return (self._logged_reason(self.entry),) if self.entry else ()

    def _logged_reason(self, entry: LogEntry) -> str:
        table, slot = self.table_name, self.state.subscription.slot
        match self.error:
            case "duplicate_key":
                key, constraint = _KEY.search(entry.detail), _CONSTRAINT.search(f"{entry.message} {entry.detail}")
                columns = f" ({without_literals(key[1])})" if key else ""
                by = f", which the constraint {constraint[1]} forbids" if constraint else ""
                return f"{table} already has a row with the same key{columns} as one from the publisher{by}"
            case "missing_column":
                return f"{table} lacks {self.missing_columns}, which the publisher's table has"
            case "missing_table":
                return f"the published table {table} does not exist here"
            case "lost_slot":
                return f"its slot {slot} on the publisher is gone, or has lost its WAL"
            case "publisher_timeout":
                return "the publisher's statement_timeout cancels the copy, which then starts again from its first row"
            case limit if limit in WORKER_LIMITS:
                return f"all the workers that {limit} allows are in use"
            case "unreachable":
                why = next((why for words, why in _CONNECTION_ERRORS.items() if re.search(words, entry.message)), None)
                return "it cannot connect to the publisher" + (f": {why}" if why else "")
        where = f" on {table}" if self.state.table and table not in entry.shown_message else ""
        return f"it gets this error{where}: {entry.shown_message[:300].rstrip('.')}"

    @property
    def summary(self) -> str:
        state, one = self.state, self.state.subscription
        if state.trouble is None:
            return f"The subscription {one.name} is not stuck: {self.effect}."
        text = f"The subscription {one.name} is stuck: {', because '.join([self.effect, *self.reasons[:1]])}."
        if state.trouble == "copy_waits":
            text += " The publisher makes a slot for it first, and waits for its own open transactions to do so."
        elif not self.reasons:
            text += " The reason is in the server's log, and pgmedic has not read it there."
            if state.table and state.table.is_unsynced and state.table.rows > 0 and state.table.key_columns:
                rows = units.counted(state.table.rows, "row")
                text += f" The table already has {rows}, whose key ({state.table.key_columns}) may collide."
        return text + (f" Its workers have had {units.counted(one.errors, 'error')}." if one.errors > 1 else "")

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.STALLS: self.state.trouble})


@tool(ArtifactType.SUBSCRIPTION)
def inspect_subscription(context: ToolContext, artifact: Artifact) -> SubscriptionProgress:
    """Shows whether a subscription copies and applies changes, and the error, lock or table that stops it."""
    window = context.window
    seen = [
        one for _, states in window.recorded(SUBSCRIPTIONS) for one in states if one.subscription.artifact == artifact
    ]
    if not seen:
        raise CannotSee("it was not there in the window")
    state = next((one for one in reversed(seen) if one.trouble), seen[-1])
    # One read may fall between two tries, or two transactions.
    is_over = not any(one.trouble for one in seen[-2:])
    blocker, rows_read, column = _blocker(context, state), None, None
    if state.table and state.trouble == "scanning":
        oids = {state.table.oid}
        changes = window.table_rate(artifact.database, oids, lambda table: table.updated + table.deleted)
        read = window.table_rate(artifact.database, oids, lambda table: table.sequential_rows)
        rows_read = min(state.table.rows, read / changes) if changes and read else None
        column = None if state.table.key_index else _distinct_column(context, artifact, state.table)
    found = SubscriptionProgress(artifact, state, is_over, blocker, rows_read, column)
    context.saw(artifact, found.summary)
    if (limit := found.error) and limit in WORKER_LIMITS:
        context.link(artifact, Edge.GOVERNS, setting_artifact(limit))
        context.saw(setting_artifact(limit), f"It is {context.setting(limit)}.")
    if state.table:
        table = Artifact(ArtifactType.TABLE, state.table.name, artifact.database)
        context.link(artifact, Edge.MENTIONS, table)
        context.saw(table)
    return found


def _blocker(context: ToolContext, state: SubscriptionState) -> str | None:
    if (pid := next((pid for worker in state.workers for pid in worker.blocked_by), None)) is None:
        return None
    session = next(filter(None, (sample.by_pid.get(pid) for _, sample in reversed(context.window.samples))), None)
    return f"{session.client} (pid {pid})" if session else f"pid {pid}" if pid else "a prepared transaction"


def _distinct_column(context: ToolContext, subscription: Artifact, table: SubscribedTable) -> str | None:
    with suppress(CannotSee), context.server(subscription.database) as reader:
        shapes = column_shapes(reader, table.oid).values()
        if distinct := [shape for shape in shapes if shape.n_distinct == -1 and not shape.null_share]:
            narrowest = min(distinct, key=lambda shape: shape.width).bare_name
            return str(reader.run("SELECT quote_ident(%s)", (narrowest,))[0][0])
    return None
