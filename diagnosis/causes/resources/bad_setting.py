"""A setting, at some scope, slows or fails statements that have nothing wrong with them."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import CauseKind, Finding, PlannedWork
from diagnosis.causes.findings.setting_fixes import restoring, setting_fix
from diagnosis.exhibits import Exhibit
from diagnosis.fixes.fix import by_hand
from diagnosis.fixes.measures import ErrorsStop, StatementSpeedsUp
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk, Step
from diagnosis.tools.errors.repeated_errors import RepeatedError, RepeatedErrors
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.settings import SettingState, SettingTrial
from diagnosis.tools.statements.costs import StatementCost
from diagnosis.tools.statements.load_patterns import CommitWaits, DominantWait
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric, Sign
from monitor.sql.redaction import text_hash

SLOW_COMMIT_MICROSECONDS = 1000
CAUGHT_UP_SECONDS = 1
_TIMEOUTS = ("statement_timeout", "lock_timeout")
# A longer timeout that nobody has changed is a safeguard at work, and its errors are the statement's fault.
_HASTY_SECONDS = {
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
# A timeout that fires is doing its job when something really is slow or locked.
_REAL_DELAYS = (
    "blocking_session",
    "missing_index",
    "stale_statistics",
    "plan_regression",
    "row_contention",
    "poor_join",
)

CHUNK = Chunk(
    name="bad setting",
    content="A role or a database may have a value of its own, which pg_settings does not show to anybody else.",
    metrics=(Metric.SLOW_STATEMENT_LOAD,),
    steps=(
        *FIND_THE_TIME,
        Step("try_default_settings", ArtifactType.PLAN, "Plan it with the defaults.", Sign.UNDER_TUNED_SETTINGS),
        Step("inspect_setting", ArtifactType.SETTING, "See where it is set.", Sign.GOVERNS),
    ),
)


def find_bad_settings(observations: Observations) -> Iterator[Finding]:
    for state in observations.all(SettingState):
        yield from _spoiled_plans(observations, state)
        yield from _errors(observations, state)
        yield from _delayed_commits(observations, state)
        yield from _unmet_quorum(observations, state)


def _unmet_quorum(observations: Observations, state: SettingState) -> Iterator[Finding]:
    standbys = [one for one in observations.window.followers if one.type == ArtifactType.STANDBY]
    are_well = standbys and all(one.delay < CAUGHT_UP_SECONDS for one in standbys)
    for wait in observations.all(DominantWait):
        if wait.stall and wait.leads_to == state.subject and are_well:
            names = ", ".join(one.name for one in standbys)
            effect = f"It asks for more than the standbys that are there and caught up: {names}. {wait.summary}"
            title = f"bring the missing standby back, or have {state.subject.name} ask only for those that are there"
            fix = by_hand(title, "commits are then safe on fewer servers.", "the waiting commits end at once.")
            yield replace(
                _finding(observations, state, wait.subject, None, None, effect, wait.stall.sessions),
                fixes=(fix,),
                avoid="cancel the waiting commits; each would report success for data that too few standbys have.",
            )


def _delayed_commits(observations: Observations, state: SettingState) -> Iterator[Finding]:
    for crowd in observations.all(CommitWaits):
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
                _finding(observations, state, trial.subject, role, database, f"{trial.effect} {cost.toll}", load),
                measure=StatementSpeedsUp.of(cost.statement),
                exhibits=tuple(Exhibit(*plan) for plan in plans),
                planned_work=PlannedWork(trial.rows_handled, cost.statement) if trial.rows_handled else None,
            )


def _errors(observations: Observations, state: SettingState) -> Iterator[Finding]:
    for failures in observations.all(RepeatedErrors):
        for storm in (storm for storm in failures.errors if storm.setting == state.subject):
            name = state.subject.name
            is_new = any(change.name.split()[0] == name for change in observations.description.changed_settings)
            for role in [role for role in storm.roles if state.is_tuned_for(role, storm.database)][:1]:
                if name in _HASTY_SECONDS and not is_new and not _is_hasty(name, state.value_for(role, storm.database)):
                    continue
                found = _finding(
                    observations, state, state.subject, role, storm.database, storm.summary, storm.per_second
                )
                fix = replace(found.fixes[0], measure=_errors_stop(storm, role))
                if not is_new and name in _SAFEGUARDS:
                    title = f"ask why {name} was set, and only if that was a slip, put it back"
                    fix = replace(fix, risk="manual", title=title, cost=f"it may be there to {_SAFEGUARDS[name]}.")
                yield replace(
                    found,
                    fixes=(fix,),
                    victims=frozenset([storm.named.artifact]),
                    effect_of=_REAL_DELAYS if name in _TIMEOUTS else (),
                )


def _errors_stop(storm: RepeatedError, role: str | None) -> ErrorsStop:
    statement = text_hash(storm.entry.statement) if storm.entry.statement else None
    return ErrorsStop(
        message=storm.entry.shown_message, statement_hash=statement, role=role, diagnosed_rate=storm.per_second
    )


def _is_hasty(name: str, value: str) -> bool:
    """With no unit, a timeout is in milliseconds, which is the usual slip."""
    return units.parse_duration(value if value[-1].isalpha() else f"{value}ms") < _HASTY_SECONDS[name]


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
    cost = "whatever it was changed for is lost."
    fix = setting_fix(action, state, observations.target.managed_by, f"put {action.label} back", cost, expect)
    return Finding(
        culprit=state.subject,
        database=None,
        via=via,
        headline=f"The setting {name} hurts statements",
        summary=f"{state.spelled_for(role, database)}, where the default is {state.default or 'empty'}. {effect}",
        is_confirmed=True,
        impact=impact,
        fixes=(fix,),
        avoid="change the statements or add an index; they were well before.",
    )


KIND = CauseKind(
    "bad_setting",
    CHUNK,
    (SettingState,),
    find_bad_settings,
    explains=(
        "missing_index",
        "plan_regression",
        "poor_join",
        "correlated_subquery",
        "temp_spill",
        "small_buffers",
        "commit_contention",
        "error_storm",
        "other",
    ),
)
