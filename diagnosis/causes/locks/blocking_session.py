"""One session or prepared transaction holds a lock that others wait for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from psycopg import sql

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.lock_habits import habit_of, weaker_row_lock
from diagnosis.fixes.actions.base import ByHand
from diagnosis.fixes.actions.sessions import SignalBackend
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.measures import QueueClears
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.locks.wait_chains import LockHolder
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import QUOTED_LENGTH
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric, Sign, error_signal, wait_signal
from monitor.sql.classification import command_title
from monitor.sql.redaction import shortened_sql
from monitor.sql.tokens import has_phrase
from monitor.workload.protection import spared_as
from monitor.workload.sessions import Session

MIN_SECONDS = 2.0
"""Ordinary contention hands a lock on within milliseconds."""
YOUNG_SECONDS = 10
ENDED_IMPACT = 0.01
"""For each waiter of a queue that has cleared, so that it ranks below whatever is still going on."""

_STOPS_WRITERS = ("ShareLock", "ShareRowExclusiveLock", "ExclusiveLock", "AccessExclusiveLock")
_LOCK_NAMES = {"advisory": "an advisory lock", "transactionid": "a row lock", "tuple": "a row lock"}
_KEY_CHECKS = (
    "the waiters only check a foreign key",
    "the holder has locked the row that it refers to FOR UPDATE, deleted it, or changed its key",
)
_EXPECT = "no waiters within 5 s."


@cause(
    knowledge=(
        "The root of a lock queue is the holder that waits for nobody. A DDL statement that waits for it blocks "
        "everybody behind it, but is a victim too. The holder's harm is the sessions that it blocks."
    ),
    signals=(
        Metric.LOCK_QUEUE,
        Metric.BLOCKED_SESSIONS,
        wait_signal("Lock"),
        error_signal("55P03"),
        Sign.WAITS_FOR_LOCK,
    ),
    steps=(
        Step(
            "follow_wait_chain",
            ArtifactType.SESSION,
            "Follow the waiter to the root of its queue.",
            Sign.WAITS_FOR_LOCK,
        ),
        Step("inspect_holder", ArtifactType.SESSION, "See what the root is doing.", Sign.HOLDS_UP_OTHERS),
        Step("inspect_holder", ArtifactType.PREPARED, "See what the prepared transaction holds.", Sign.HOLDS_UP_OTHERS),
    ),
)
def find_blockers(observations: Observations) -> Iterator[Finding]:
    for holding in observations.all(LockHolder):
        if not holding.waiters or max(holding.seconds, holding.total_seconds) < MIN_SECONDS:
            continue
        count, gate = len(holding.waiters), _gate(holding)
        verb = ("is" if count == 1 else "are") if holding.is_ongoing else ("was" if count == 1 else "were")
        lock = holding.table or next(
            (name for type, name in _LOCK_NAMES.items() if type in holding.lock_types), "a lock"
        )
        protection = spared_as(holding.session) if holding.session else None
        may_be_spare = count == 1 and holding.lock_types == {"advisory"}
        doubt = " One waiter may be a spare worker, which is meant to wait its turn." if may_be_spare else ""
        yield Finding(
            culprit=holding.subject,
            database=(holding.session and holding.session.database) or holding.waiters[0].database,
            via=holding.subject,
            headline=f"{units.counted(count, 'session')} {verb} blocked on {lock}",
            summary=_summary(holding, gate) + doubt,
            is_confirmed=not may_be_spare,
            impact=count * (1 if holding.is_ongoing else ENDED_IMPACT),
            is_over=not holding.is_ongoing,
            measure=QueueClears(holder=holding.subject),
            fixes=_with_prevention(holding, tuple(_fixes(holding, gate)) if holding.is_ongoing else ()),
            avoid=f"end pid {holding.subject.name}; it is {protection}."
            if protection
            else "end the waiting sessions; more will take their place.",
            victims=_victim_statements(observations, holding),
            chain=_chain(holding),
            explains=_share_of_waiters(observations, holding),
        )


def _chain(holding: LockHolder) -> tuple[str, ...]:
    if holding.blocks_key_checks:
        return _KEY_CHECKS
    waiter, holder = holding.waiters[0], holding.session
    if holder and holding.lock_types == {"virtualxid"}:
        waits = f"{_command(waiter)} waits for every older transaction to end"
        is_own = holder.application and holder.application == waiter.application and not holder.is_active
        own = f"{holder.client} keeps one open on another connection, and may itself be waiting for that statement"
        return waits, own if is_own else f"{_named(holder)} keeps one open"
    if holder and holder.state == "idle" and holding.lock_types == {"advisory"}:
        never = "pg_advisory_unlock was not called on that connection, as when a pool hands out another one for it"
        return "the holder keeps a session-level advisory lock between its transactions", never
    if holder and holder.is_active and "relation" in holding.lock_types and (habit := habit_of(holder)):
        return "they wait for the holder's statement to end", habit[0]
    return ()


def _share_of_waiters(observations: Observations, holding: LockHolder) -> float | None:
    """Of the sessions that had waited long for any lock when its queue was longest."""
    if (queue := observations.window.queues.get(holding.subject)) is None:
        return None
    stuck = [lock for lock in queue.worst_sample.awaited.values() if lock.wait_seconds >= MIN_SECONDS]
    return len(queue.worst.waiters) / max(len(queue.worst.waiters), len(stuck))


def _victim_statements(observations: Observations, holding: LockHolder) -> frozenset[Artifact]:
    window, holder = observations.window, holding.session
    waiting = map(window.statement, {waiter.statement for waiter in holding.waiters})
    victims = {statement.artifact for statement in waiting if statement and not statement.is_slow}
    if holding.blocks_key_checks:  # They run inside the waiters' statements, so no sample shows them.
        victims |= {one.artifact for one in window.workload if has_phrase(one.text, "for key share")}
    # The holder's own query is then reported only if a definite cause of its slowness is found.
    if holder and holder.is_active and (running := window.statement(holder.statement)):
        victims.add(running.artifact)
    return frozenset(victims)


def _gate(holding: LockHolder) -> Session | None:
    """The one waiter that wants a whole table, and is the only reason why the others wait."""
    holder_pid = holding.session.pid if holding.session else 0
    direct = [waiter for waiter in holding.waiters if holder_pid in waiter.blocked_by]
    if len(direct) == 1 and holding.awaited_modes.get(direct[0].pid) in _STOPS_WRITERS:
        return direct[0]
    return None


def _named(session: Session) -> str:
    return f"{session.client} (pid {session.pid})"


def _command(session: Session) -> str:
    return f"{command_title(session.query) or 'statement'} (pid {session.pid})"


def _summary(holding: LockHolder, gate: Session | None) -> str:
    session, waited = holding.session, units.duration(holding.seconds)
    waiting = units.counted(len(holding.waiters), "session")
    if session is None:
        who = f"The prepared transaction {holding.subject.name}"
    elif session.is_active or not session.state:
        who = _named(session)
    else:
        who = f"{_named(session)}, {session.state} for {units.duration(session.state_seconds)},"
    text = shortened_sql(session.query, QUOTED_LENGTH) if session else ""
    doing = f" The holder's {'' if session and session.is_active else 'last '}statement: `{text}`." if text else ""
    if holding.times > 1:
        doing += f" It has done so in {holding.times} transactions, for {units.duration(holding.total_seconds)} in all."
    if not holding.is_ongoing:
        return f"{who} kept {waiting} waiting for {waited}. The queue has since cleared.{doing}"
    if gate and len(holding.waiters) > 1:
        rest = "The rest queue behind that statement."
        return f"{who} holds a lock that {_command(gate)} has waited {waited} for. {rest}{doing}"
    return f"{who} holds a lock that has kept {waiting} waiting for {waited}.{doing}"


def _with_prevention(holding: LockHolder, fixes: tuple[Fix, ...]) -> tuple[Fix, ...]:
    """A transaction that is young and at work will soon end by itself, and its next run will do the same."""
    if not (session := holding.session):
        return fixes
    if holding.blocks_key_checks:
        lasting = weaker_row_lock(session.client)
    elif habit := habit_of(session):
        lasting = habit[1]
    else:
        return fixes
    is_young = session.state_seconds < 1 and session.transaction_seconds < YOUNG_SECONDS
    is_routine = holding.times > 1 or (is_young and holding.blocks_key_checks)
    return (lasting, *fixes) if is_routine and fixes else (*fixes, replace(lasting, is_follow_up=True))


def _fixes(holding: LockHolder, gate: Session | None) -> Iterator[Fix]:
    session = holding.session
    cancel_gate = []
    if gate and not spared_as(gate) and len(holding.waiters) > 1:
        cost = "it rolls back. Run it again, with a lock_timeout, once the holder has finished."
        cancel_gate = [_signal("cancel", gate, holding, f"cancel the waiting {_command(gate)}", cost)]

    if session is None:
        yield from cancel_gate
        name = sql.Literal(holding.subject.name).as_string()
        title = "check with its transaction manager, and roll it back only if it is not meant to commit"
        yield Fix(ByHand(sql=(f"ROLLBACK PREPARED {name}",)), "manual", title, "its changes are lost.", _EXPECT)
    elif protection := spared_as(session):
        yield from cancel_gate
        title = f"let {_named(session)} finish, and pause whatever needs its lock"
        yield Fix(ByHand(), "manual", title, f"none; it is {protection}.", "the queue clears when it ends.")
    else:
        lost = "its uncommitted changes are lost" if session.has_written else "it has no uncommitted changes"
        terminate = _signal(
            "terminate", session, holding, f"end {_named(session)}", f"its client is disconnected; {lost}."
        )
        # A cancel does nothing to an idle session, and does not release an advisory lock that the session holds.
        if session.is_active and "advisory" not in holding.lock_types:
            title = f"cancel the statement of {_named(session)}"
            yield from (*cancel_gate, _signal("cancel", session, holding, title, f"it rolls back; {lost}."), terminate)
        else:
            yield from (terminate, *cancel_gate)


def _signal(
    signal: Literal["cancel", "terminate"], session: Session, holding: LockHolder, title: str, cost: str
) -> Fix:
    action = SignalBackend(
        signal=signal,
        pid=session.pid,
        started_at=session.started_at or 0,
        transaction_started_at=None if "advisory" in holding.lock_types else session.transaction_started_at,
        role=session.role,
        application=session.application,
        holder=holding.subject,
    )
    return Fix(action, "approval", title, cost, _EXPECT)
