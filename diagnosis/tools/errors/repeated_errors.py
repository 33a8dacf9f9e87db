"""Statements that keep failing, and the objects that their errors name."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low

from diagnosis.tools.context import ToolContext
from diagnosis.tools.observations import Observations
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, relation_of, setting_artifact
from monitor.errors import CannotSee, QueryFailed
from monitor.logs.parse import LogEntry
from monitor.signals import Metric, Sign
from monitor.sql.identity import fingerprint
from monitor.sql.redaction import shortened_sql
from profiler.failures.explanation import Explanation
from profiler.failures.known_errors import explain
from profiler.failures.shared_sessions import through_shared_sessions
from profiler.graph.artifact_graph import Edge
from profiler.graph.recurring_errors import recurring_errors
from profiler.plans.explain import plan_statement
from profiler.statements.error_objects import Named, object_named, setting_behind
from profiler.window import Window

MIN_ERRORS, MIN_PER_SECOND = 4, 0.5
"""The least that counts as repeating. Whether it matters is up to the rules and hints, which scale."""
MAX_GROUPS = 3
QUOTED_LENGTH = 240

_FOLLOW_ON_ERRORS = re.compile('current transaction is aborted|terminating background worker "parallel worker"')
"""These only follow another error."""


@dataclass(frozen=True)
class RepeatedError:
    entry: LogEntry
    """One of them."""
    per_second: float
    named: Named
    setting: Artifact | None
    """A setting off its default that makes such errors."""
    query: Artifact | None
    roles: tuple[str | None, ...]
    """Who may have sent it, the likeliest first. The default log prefix names nobody."""
    explanation: Explanation | None = None
    """None where its database could not be asked."""

    @property
    def database(self) -> str | None:
        return self.entry.database or self.named.artifact.database

    @property
    def is_steady(self) -> bool:
        return self.per_second >= MIN_PER_SECOND

    @property
    def message(self) -> str:
        return self.entry.shown_message[:300]

    @property
    def summary(self) -> str:
        quoted = shortened_sql(self.entry.statement, QUOTED_LENGTH)
        statement = f" The statement: {quoted}" if quoted else ""
        how_often = (
            f"occurs {units.number(self.per_second)} times a second" if self.is_steady else "occurs now and then"
        )
        return f"This error {how_often}: {self.message}.{statement}"


@dataclass(frozen=True)
class RepeatedErrors(Observation):
    errors: tuple[RepeatedError, ...]

    @property
    def summary(self) -> str:
        return " ".join(error.summary for error in self.errors) or "No single error repeats."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.FAILS: self.errors})


def repeated_errors(observations: Observations) -> list[RepeatedError]:
    """Only while errors or rollbacks are frequent enough to matter: some errors repeat on every server."""
    found = observations.all(RepeatedErrors, Metric.LOG_ERRORS, Metric.ROLLBACKS)
    return [*found[0].errors] if found else []


@tool(ArtifactType.METRIC)
def group_errors(context: ToolContext, metric: Artifact) -> RepeatedErrors:
    """Finds the errors that repeat, the object that each names, and the setting or sequence behind it."""
    errors = []
    for entry, rate in (_logged(context) or _unlogged(context))[:MAX_GROUPS]:
        statement = context.window.statement_with_text(entry.statement, entry.database)
        query = statement.artifact if statement else None
        setting = setting_behind(entry.message, context.description.tuned_settings)
        named = _named(context, entry, entry.database or (query.database if query else None), query)
        is_to_blame = setting and (setting != "search_path" or named.is_off_the_path)
        roles, database = _senders(context, entry, query), entry.database or named.artifact.database
        explanation = _explained(context, entry, database, roles)
        if explanation and explanation.session_state:
            is_to_blame = is_to_blame and setting != "search_path"
            explanation = through_shared_sessions(explanation, context.window, database, roles)
        governing = setting_artifact(setting) if setting and is_to_blame else None
        if explanation and (culprit := query if explanation.blames_statement else explanation.culprit):
            context.saw(named.artifact)
            named = Named(culprit)
        errors.append(error := RepeatedError(entry, rate, named, governing, query, roles, explanation))
        if error.setting:
            context.link(metric, Edge.GOVERNS, error.setting, Sign.GOVERNS)
        context.link(metric, Edge.MENTIONS, named.artifact, Sign.NAMED_BY_ERRORS)
        context.saw(named.artifact, error.summary)
        if query:
            context.saw(query)
        if named.artifact.type is ArtifactType.COLUMN:
            context.saw(Artifact(ArtifactType.TABLE, relation_of(named.artifact.name), named.artifact.database))
        if named.lagging_sequence:
            context.link(named.artifact, Edge.DERIVES_FROM, named.lagging_sequence)
            context.saw(named.lagging_sequence, "Its next value is below the highest key in the table.")
    context.saw(metric)
    return RepeatedErrors(metric, tuple(errors))


def _explained(
    context: ToolContext, entry: LogEntry, database: str | None, roles: tuple[str | None, ...]
) -> Explanation | None:
    if context.target.facts and (database is None or database in context.target.databases()):
        with suppress(CannotSee), context.server(database) as reader:
            return explain(reader, entry, tuple(filter(None, roles)))
    return None


def _senders(context: ToolContext, entry: LogEntry, query: Artifact | None) -> tuple[str | None, ...]:
    if role := entry.role or (context.statement(query).login_role if query else None):
        return (role,)
    connected = (group.role for _, sample in context.window.samples for group in sample.connections if group.role)
    # One that connects for a moment may never have been sampled.
    return *dict.fromkeys(connected), None


def usual_error_rate(window: Window) -> float:
    """While there were errors. A read that comes right after another can show any rate, so a peak would mislead."""
    return median_low([rate for _, rate in window.series(Metric.LOG_ERRORS) if rate] or [0])


def _logged(context: ToolContext) -> list[tuple[LogEntry, float]]:
    window, groups = context.window, defaultdict(list)
    for entry in window.log:
        if entry.is_error and not _FOLLOW_ON_ERRORS.match(entry.message):
            # A translated message is not shown, so its statement tells it from the others.
            sender = fingerprint(entry.statement) if entry.is_translated else None
            groups[re.sub(r"\b\d+\b", "?", entry.shown_message), sender].append(entry)
    # Only so many entries of each read are kept, but all are counted.
    kept = sum(map(len, groups.values()))
    errors, usual = [], usual_error_rate(window)
    for entries in sorted(groups.values(), key=len, reverse=True):
        rate = len(entries) / max(MIN_ERRORS, entries[-1].at - entries[0].at)
        if len(entries) >= MIN_ERRORS and rate >= MIN_PER_SECOND:
            errors.append((entries[-1], max(rate, usual * len(entries) / kept)))
    rare = sorted(recurring_errors(window, context.description), key=len, reverse=True)
    return errors or [(entries[-1], len(entries) / (window.until - window.since)) for entries in rare]


def _unlogged(context: ToolContext) -> list[tuple[LogEntry, float]]:
    """With no log: a statement that sessions run but that is never counted must be failing. EXPLAIN may give the
    error."""
    window, found = context.window, []
    if window.series(Metric.LOG_ERRORS) or not any(statement.calls for statement in window.workload):
        return []
    for statement in window.workload:
        if statement.calls or len(statement.finished_durations) < MIN_ERRORS or statement.is_maintenance:
            continue
        message = "the statement fails, and pgmedic cannot read the log that would say why"
        try:
            with context.server(statement.artifact.database) as reader:
                plan_statement(reader, statement)
        except CannotSee as failure:
            is_its_own = isinstance(failure, QueryFailed) and "does not exist" in str(failure)
            message = str(failure) if is_its_own else message
        role, database = statement.settings_role, statement.artifact.database
        entry = LogEntry(window.until, "ERROR", message, "", statement.text, None, None, role, database, None)
        found.append((entry, window.peak(Metric.ROLLBACKS)))
    return found


def _named(context: ToolContext, entry: LogEntry, likely: str | None, query: Artifact | None) -> Named:
    is_refused_write = "read-only transaction" in entry.message or "during recovery" in entry.message
    if is_refused_write and context.target.known_facts().is_standby:
        return Named(Artifact(ArtifactType.DATABASE, likely or context.target.home_database))
    for database in context.databases(likely) if context.target.facts else ():  # It may never have let us in.
        with suppress(CannotSee), context.server(database) as reader:
            if named := object_named(reader, database, entry):
                return named
    return Named(query or Artifact(ArtifactType.LOG, entry.sqlstate or "errors"))
