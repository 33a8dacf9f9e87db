"""A setting of the server, a database or a role makes good queries slow, or makes them fail."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Blame, Finding, PlannedWork, cause
from diagnosis.causes.findings.setting_fixes import restoring, setting_fix
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.exhibits import Exhibit
from diagnosis.fixes.fix import by_hand
from diagnosis.fixes.measures import ErrorsStop, StatementSpeedsUp
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.errors.repeated_errors import RepeatedError, repeated_errors
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.settings import SettingState, SettingTrial
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.load_patterns import CommitWaits, DominantWait
from diagnosis.tools.statements.real_plans import RealPlan
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.signals import Metric, Sign
from monitor.sql.identity import fingerprint
from profiler.plans.experiment import GENERIC_PLAN

SLOW_COMMIT_MICROSECONDS = 1000
"""A commit_delay this long exceeds the WAL flush that it is meant to share, on any SSD."""
CAUGHT_UP_SECONDS = 1
"""A standby with less lag than this is not what commits wait for."""
_TIMEOUTS = ("statement_timeout", "lock_timeout")
# A longer timeout that nobody has changed lately is working as intended: its errors are the query's fault.
_TOO_SHORT_SECONDS = {
    "statement_timeout": 1,
    "transaction_timeout": 1,
    "lock_timeout": 0.1,
    "idle_in_transaction_session_timeout": 2,
    "idle_session_timeout": 10,
}
_SAFEGUARDS = {
    "default_transaction_read_only": "fence off a server or a role that must not be written to",
    "default_transaction_isolation": "keep concurrent transactions correct, and then the client must retry",
    "temp_file_limit": "keep one statement from filling the disk",
}


@cause(
    knowledge="A role or a database may have its own value, which pg_settings does not show to other sessions.",
    signals=(Metric.SLOW_STATEMENT_LOAD,),
    steps=(
        *FIND_THE_TIME,
        Step("try_default_settings", ArtifactType.PLAN, "Plan it with the defaults.", Sign.UNDER_TUNED_SETTINGS),
        Step("inspect_setting", ArtifactType.SETTING, "See where it is set.", Sign.GOVERNS),
    ),
)
def find_bad_settings(observations: Observations) -> Iterator[Finding]:
    yield from _set_by_clients(observations)
    for state in observations.all(SettingState):
        yield from _spoiled_plans(observations, state)
        yield from _errors(observations, state)
        yield from _delayed_commits(observations, state)
        yield from _unmet_quorum(observations, state)


def _unmet_quorum(observations: Observations, state: SettingState) -> Iterator[Finding]:
    standbys = [one for one in observations.window.followers if one.is_connected_standby]
    are_caught_up = standbys and all(one.delay < CAUGHT_UP_SECONDS for one in standbys)
    for wait in observations.all(DominantWait, Metric.STALLED_SESSIONS):
        if wait.stall and wait.leads_to == state.subject and are_caught_up:
            names = ", ".join(one.name for one in standbys)
            effect = f"It requires more standbys than are connected and caught up: {names}. {wait.summary}"
            title = f"bring the missing standby back, or change {state.subject.name} to require only the connected ones"
            fix = by_hand(title, "commits are then safe on fewer servers.", "the waiting commits end at once.")
            yield replace(
                _finding(observations, state, wait.subject, None, None, effect, wait.stall.sessions),
                fixes=(fix,),
                avoid="cancel the waiting commits; each would report success for data that too few standbys have.",
            )


def _delayed_commits(observations: Observations, state: SettingState) -> Iterator[Finding]:
    for crowd in observations.all(CommitWaits, Metric.COMMIT_WAITERS):
        if crowd.stall and crowd.leads_to == state.subject:
            role, database = crowd.stall.statement.settings_role, crowd.subject.database
            if int(state.value_for(role, database)) >= SLOW_COMMIT_MICROSECONDS:
                effect = f"Each commit waits that many microseconds first. {crowd.summary}"
                found = _finding(observations, state, crowd.subject, role, database, effect, crowd.stall.sessions)
                measure = StatementSpeedsUp.of(crowd.stall.statement, "commit")
                yield replace(found, fixes=tuple(replace(fix, measure=measure) for fix in found.fixes))


def _spoiled_plans(observations: Observations, state: SettingState) -> Iterator[Finding]:
    for trial in (trial for trial in observations.all(SettingTrial) if trial.settings[:1] == (state.subject,)):
        cost = observations.about(StatementCost, trial.subject.sibling(ArtifactType.QUERY))
        if cost and cost.spends_time:
            role, database, load = cost.statement.settings_role, trial.subject.database, cost.statement.working_load
            plans = zip(("Its plan now", "Its plan at the default"), trial.shapes or (), strict=False)
            yield replace(
                _finding(observations, state, trial.subject, role, database, f"{trial.effect} {cost.time_used}", load),
                measure=StatementSpeedsUp.of(cost.statement),
                exhibits=tuple(Exhibit(*plan) for plan in plans),
                planned_work=PlannedWork(trial.rows_handled, cost.statement) if trial.rows_handled else None,
                blames=Blame(cost.subject, "query"),
                explains=trial.saved_share,
            )


def _set_by_clients(observations: Observations) -> Iterator[Finding]:
    for real in observations.all(RealPlan):
        cost = observations.about(StatementCost, real.subject.sibling(ArtifactType.QUERY))
        run, session = real.measurement, real.measurement.session if real.measurement else None
        if cost and cost.spends_time and run and session and session.settings != GENERIC_PLAN:
            name, value = next(iter(session.settings.items()))
            reason = f"Role {cost.statement.role} runs SET {name} = {value} in its sessions. {real.session_summary}"
            title = f"use SET LOCAL {name}, in only the transaction that needs it"
            fix = by_hand(title, "a change in the application.", "the query gets its usual plan.")
            yield replace(
                slow_statement(cost, f"The setting {name} makes queries slow", reason, fix, via=real.subject),
                culprit=setting_artifact(name),
                blames=Blame(cost.subject, "query"),
                explains=1 - session.plan.seconds / run.plan.seconds,
            )


def _errors(observations: Observations, state: SettingState) -> Iterator[Finding]:
    for error in (error for error in repeated_errors(observations) if error.setting == state.subject):
        name = state.subject.name
        is_new = any(change.name.split()[0] == name for change in observations.description.changed_settings)
        for role in [role for role in error.roles if state.is_tuned_for(role, error.database)][:1]:
            if (
                name in _TOO_SHORT_SECONDS
                and not is_new
                and not _is_too_short(name, state.value_for(role, error.database))
            ):
                continue
            found = _finding(observations, state, state.subject, role, error.database, error.summary, error.per_second)
            fix = replace(found.fixes[0], measure=_errors_stop(error, role))
            if not is_new and name in _SAFEGUARDS:
                title = f"ask why {name} was set, and restore it only if that was a mistake"
                fix = replace(fix, risk="manual", title=title, cost=f"it may be there to {_SAFEGUARDS[name]}.")
            yield replace(
                found,
                fixes=(fix,),
                victims=frozenset([error.named.artifact]),
                variant="timeout" if name in _TIMEOUTS else "",
            )


def _errors_stop(error: RepeatedError, role: str | None) -> ErrorsStop:
    statement = fingerprint(error.entry.statement) if error.entry.statement else None
    return ErrorsStop(
        message=error.entry.shown_message, statement_hash=statement, role=role, diagnosed_rate=error.per_second
    )


def _is_too_short(name: str, value: str) -> bool:
    """A timeout with no unit is in milliseconds, which is the usual mistake."""
    return units.parse_duration(value if value[-1].isalpha() else f"{value}ms") < _TOO_SHORT_SECONDS[name]


def _finding(
    observations: Observations,
    state: SettingState,
    via: Artifact,
    role: str | None,
    database: str | None,
    effect: str,
    impact: float,
) -> Finding:
    name = state.subject.name
    action = restoring(state, role, database)
    expect = f"{'new' if action.scope else 'all'} sessions get {action.value or 'the usual value'}."
    cost = "whatever the change was meant to achieve is lost."
    fix = setting_fix(action, state, observations.target, f"revert {action.label}", cost, expect)
    return Finding(
        culprit=state.subject,
        database=None,
        via=via,
        headline=f"The setting {name} makes queries slow or fail",
        summary=f"{state.spelled_for(role, database)}, where the default is {state.default or 'empty'}. {effect}",
        is_confirmed=True,
        impact=impact,
        fixes=(fix,),
        avoid="change the queries or add an index; they are fine without this setting.",
    )
