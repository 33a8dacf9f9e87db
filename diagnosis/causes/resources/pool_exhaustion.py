"""Clients wait for a connection in PgBouncer, or are refused by it."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import FAILING_LOGINS, Finding, advice, cause
from diagnosis.causes.findings.pool_holders import clients_of, idle_transaction_fixes, last_statement_of
from diagnosis.causes.findings.pool_sizes import RELOAD, sizing_of
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.outages import Outage
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.pools import OwnPool, PoolerState, PoolState
from diagnosis.tools.statements.costs import quoted
from monitor import units
from monitor.artifacts import ArtifactType, session_artifact
from monitor.signals import Metric
from monitor.workload.statements import StatementLoad
from profiler.pools.occupancy import Held, Use

MOST = 0.5
LASTING_SECONDS = 1
"""One sample of a shorter wait is a burst."""
SLOW_SECONDS = 1
"""No pool is sized for queries that take this long."""
HANDOVER_SHARE = 0.75
"""In transaction mode a backend is idle only on its way to the next client."""
_LARGER = "raise pool_size; the new connections would be taken in the same way."
_SERVED = "the waiting clients are served."


@cause(
    knowledge=(
        "The server looks calm while clients queue in front of it. A pool is too small only if its connections do "
        "short, useful work and the server has room. Otherwise the cause is whatever holds them."
    ),
    signals=(Metric.POOL_WAITERS, Metric.POOL_USED),
    steps=(
        Step("inspect_pool", ArtifactType.POOL, "See what its connections are doing.", Metric.POOL_WAIT),
        Step("inspect_pool", ArtifactType.POOL, "See whether clients wait for it.", Metric.POOL_PAUSED),
        Step("inspect_pooler", ArtifactType.POOLER, "See whose the clients are.", Metric.POOLER_CLIENTS_USED),
        Step("find_own_pool", ArtifactType.METRIC, "See whether a full pool hides the server.", Metric.SERVER_UP),
    ),
)
def find_full_pools(observations: Observations) -> Iterator[Finding]:
    hidden = {one.pool: one for one in observations.all(OwnPool) if one.pool}
    for state in observations.all(PoolState, Metric.POOL_WAIT, Metric.POOL_PAUSED):
        is_lasting = state.pool.state != "open" or _is_lasting(state, observations)
        if is_lasting or (state.is_ongoing and _is_over_threshold(state, observations)):
            finding = _explained(state, observations)
            if not is_lasting:
                finding = _with(finding, "Only the last sample shows the queue, so it may pass.", is_confirmed=False)
            yield _hiding(finding, own, observations) if (own := hidden.pop(state.subject, None)) else finding
        else:
            yield advice(state.subject, f"{state.queue} It was a short wait, as in any busy pool.")
    for own in hidden.values():
        yield _hiding(_unseen_pool(own), own, observations)
    for pooler in observations.all(PoolerState, Metric.POOLER_CLIENTS_USED):
        yield from _refusing(pooler, observations)


def _is_over_threshold(state: PoolState, observations: Observations) -> bool:
    symptoms = observations.description.symptoms
    return any(one.metric is Metric.POOL_WAIT and one.subject == state.subject for one in symptoms)


def _is_lasting(state: PoolState, observations: Observations) -> bool:
    """Under the rule's threshold, only if the wait is most of a transaction's time."""
    pool, traffic = state.pool, state.traffic
    if _is_over_threshold(state, observations):
        return bool(state.queued_samples > 1 or state.worst_wait >= LASTING_SECONDS or pool.mean_wait or state.refusal)
    return bool(pool.mean_wait and traffic and traffic.wait_seconds >= traffic.held_seconds)


def _explained(state: PoolState, observations: Observations) -> Finding:
    pool, timeout = state.pool, state.pooler.wait_timeout
    fails = f" After query_wait_timeout, {units.duration(timeout)}, they get an error."
    finding = Finding(
        culprit=state.subject,
        database=pool.server_database,
        via=state.subject,
        headline=f"Clients {'wait' if state.is_ongoing else 'waited'} for a connection in the pool {pool.name}",
        summary=state.queue + (fails if 0 < MOST * timeout <= state.worst_wait else ""),
        is_confirmed=True,
        impact=max(1, pool.waiting),
        is_over=not state.is_ongoing,
    )
    if pool.state != "open":
        return _paused(finding, state)
    if not pool.is_full and not pool.cap:
        return _without_servers(finding, state)
    if pool.cap and not pool.servers:
        title = f"in pgbouncer.ini, raise {pool.cap.setting} if max_connections allows, {RELOAD}"
        taken = (
            f"It has no server connection, since other pools have all {pool.cap.most} that {pool.cap.setting} allows."
        )
        return _with(finding, taken, fixes=(by_hand(title, "more backends.", _SERVED),))
    if state.occupancy is None:
        fix = by_hand(
            "look at pg_stat_activity on a direct connection, to see what holds them", "none.", "it shows the holders."
        )
        unseen = "The pool is full, and what its connections do could not be seen."
        return _with(finding, unseen, is_confirmed=False, fixes=(fix,), variant="no_server")
    return _held(finding, state, state.occupancy.uses[0], observations)


def _with(finding: Finding, sentence: str, **changes: object) -> Finding:
    return replace(finding, summary=f"{finding.summary} {sentence}", **changes)  # type: ignore[arg-type]


def _paused(finding: Finding, state: PoolState) -> Finding:
    pool = state.pool
    done, undo, effect = "PAUSE", "RESUME", "holds every query"
    if pool.state == "disabled":
        done, undo, effect = "DISABLE", "ENABLE", "refuses new clients"
    whole = ", or RESUME alone if every database was paused" if pool.state == "paused" else ""
    title = f"find out who ran {done}. If that work is over, run {undo} {pool.database} in PgBouncer's console{whole}"
    return _with(
        finding,
        f"Somebody ran {done} in its console, so it {effect}.",
        headline=f"The pool {pool.name} {'is' if state.is_ongoing else 'was'} {pool.state}",
        fixes=(by_hand(title, "none, unless a switchover or restart is still under way.", "clients are served."),),
        avoid="restart PgBouncer; every client would be disconnected.",
    )


def _without_servers(finding: Finding, state: PoolState) -> Finding:
    pool = state.pool
    count = f"only {pool.servers}" if pool.servers else "none"
    short = f"It has {count} of its {pool.size or 'unlimited'} server connections"
    title = "read PgBouncer's log, which says why it cannot connect or log in"
    if state.refusal:
        why = f'{short}, since the server refuses its logins: "{state.refusal}".'
        title = f"remove that reason, so that {pool.user} can log in from PgBouncer's host"
        title += ": check its password in auth_file" if "password" in state.refusal else ""
    else:
        why = f"{short}, and opens no more: the server may refuse its logins, or be out of its reach."
        if not state.pooler.shows_pause and not pool.servers:
            why += " A PAUSE of every database looks the same in this version."
            title += ", or that it is paused"
    fix = by_hand(title, "none.", "PgBouncer tries again after server_login_retry.")
    avoid = "raise pool_size; the pool is not full."
    variant = "refused" if state.refusal else "no_server"
    return _with(finding, why, is_confirmed=bool(state.refusal), fixes=(fix,), avoid=avoid, variant=variant)


def _held(finding: Finding, state: PoolState, held: Held, observations: Observations) -> Finding:
    pool, statement = state.pool, held.statement and observations.window.statement(held.statement)
    count = f"{pool.servers} connections" if pool.servers > 1 else "one connection"
    use = f"Its {count} spent {units.percent(held.share)} of the time {held.use}"
    if pool.cap and not pool.is_full:
        use = f"{pool.cap.setting} = {pool.cap.most} keeps it under its size of {pool.size}. {use}"
    if held.use is Use.WORKING or (held.use is Use.IDLE and pool.mode != "session"):
        if statement and held.use is Use.WORKING and held.statement_share >= MOST and _is_slow(statement):
            return _slow_query(finding, use, held, statement)
        return _too_small(finding, state, use, observations)
    finding = replace(finding, explains=held.share, avoid=_LARGER)
    application = state.application
    who = application.name if application else "the application"
    if held.use is Use.IDLE_IN_TRANSACTION:
        alone = session_artifact(held.sessions[0].pid) if len(held.sessions) == 1 else None
        return _with(
            finding,
            f"{use}, typically for {units.duration(held.seconds)}.{clients_of(state)}{last_statement_of(held)}",
            culprit=alone or application or state.subject,
            fixes=tuple(idle_transaction_fixes(held, who)),
            chain=("clients wait", "the pool is full", f"{who} keeps transactions open while it sends nothing"),
        )
    if held.use is Use.IDLE:
        title = f"have {who} close the connections that it does not use, or shrink its own pool"
        mode = f"set pool_mode = transaction for {pool.database}, {RELOAD}"
        cost = "SET, LISTEN, temporary tables and session advisory locks no longer outlast a transaction."
        return _with(
            finding,
            f"{use}: in session mode, a client keeps its connection until it disconnects.{clients_of(state)}",
            culprit=application or state.subject,
            fixes=(by_hand(title, "a change in the application.", _SERVED), by_hand(mode, cost, _SERVED)),
            avoid="change pool_mode before you know that the application keeps no state in its sessions.",
        )
    if held.holder:
        title = f"find out why {held.holder.id} keeps its lock"
        fix = by_hand(title, "none.", "the pool clears with the lock queue.")
        return _with(finding, f"{use}, behind {held.holder.id}.", culprit=held.holder, fixes=(fix,), variant="held_up")
    fix = by_hand(f"find out why queries wait for {held.wait}", "none.", "the pool clears once they do not.")
    where = f", most of all in {quoted(statement)}" if statement else ""
    culprit = statement.artifact if statement else state.subject
    return _with(finding, f"{use} ({held.wait}){where}.", culprit=culprit, fixes=(fix,), variant="held_up")


def _seconds_of(statement: StatementLoad) -> float:
    """The counters show nothing of the calls that are still running."""
    return max(statement.latency, statistics.median(statement.running_ages or [0]))


def _is_slow(statement: StatementLoad) -> bool:
    """With more connections, the server would only run more of it at once."""
    is_costly = statement.is_slow and statement.share_waiting("CPU", "IO") >= MOST
    return is_costly or _seconds_of(statement) >= SLOW_SECONDS


def _slow_query(finding: Finding, use: str, held: Held, statement: StatementLoad) -> Finding:
    title = "stop its client for now, or give that a small pool of its own, so that others do not queue behind it"
    faster = by_hand("make that query faster", "work for its owner.", _SERVED)
    return _with(
        finding,
        f"{use}, and {units.percent(held.statement_share)} in one: {quoted(statement)}, which takes "
        f"{units.duration(_seconds_of(statement))}{'' if statement.calls else ' or more'}.",
        culprit=statement.artifact,
        explains=held.statement_share,
        fixes=(by_hand(title, "that client fails or waits.", _SERVED), replace(faster, is_follow_up=True)),
        as_effect=f"It holds {units.percent(held.statement_share)} of a pool. {finding.summary}",
        avoid=_LARGER,
        variant="slow_query",
    )


def _too_small(finding: Finding, state: PoolState, use: str, observations: Observations) -> Finding:
    assert state.occupancy
    sizing, traffic, idle = sizing_of(state, observations), state.traffic, state.occupancy.share(Use.IDLE)
    if traffic and traffic.transactions:
        use += f", and a transaction keeps one for {units.duration(traffic.held_seconds / traffic.transactions)}"
    if not sizing.has_cores:
        avoid = "raise pool_size; that would only move the queue into the server."
        busy = f"{use}. The server has no room for more. {sizing.facts}"
        return _with(finding, busy, fixes=(sizing.fix,), avoid=avoid, variant="busy_server")
    is_sure = sizing.is_measured and state.occupancy.share(Use.WORKING) + idle >= MOST and idle < HANDOVER_SHARE
    doubt = " PgBouncer's one core, or the network, may be the limit instead." if idle >= HANDOVER_SHARE else ""
    return _with(
        finding,
        f"{use}, so the pool {'is' if is_sure else 'seems'} too small. {sizing.facts}{doubt}",
        is_confirmed=is_sure,
        fixes=(sizing.fix,),
        avoid="add application servers, or retry sooner; both lengthen the queue.",
    )


def _unseen_pool(own: OwnPool) -> Finding:
    assert own.pool
    fix = by_hand("run SHOW POOLS and SHOW SERVERS in PgBouncer's console", "none.", "cl_waiting shows the queue.")
    summary = "The pool is probably full or paused, though a server that does not answer PgBouncer looks the same."
    headline = f"PgBouncer gives no connection in the pool {own.pool.name}"
    return Finding(own.pool, None, own.pool, headline, summary, False, FAILING_LOGINS, fixes=(fix,))


def _hiding(finding: Finding, own: OwnPool, observations: Observations) -> Finding:
    """pgmedic waits in that pool too, and so sees an outage."""
    if any(outage.reason or outage.is_stopped for outage in observations.all(Outage)):
        return replace(finding, variant="no_server")
    title = "point dsn at PostgreSQL's own port, and set pooler_dsn, so that pgmedic can say what holds the pool"
    see = replace(by_hand(title, "none.", "a full pool no longer hides the server."), is_follow_up=True)
    return replace(
        finding,
        summary=f"{own.summary} {finding.summary}",
        victims=frozenset([own.subject]),
        fixes=(*finding.fixes, see),
        avoid="restart PostgreSQL before you have tried a direct connection; nothing shows that it is down.",
        variant="hides_server",
    )


def _refusing(state: PoolerState, observations: Observations) -> Iterator[Finding]:
    if not (limit := state.limit):
        return
    pool, is_full = state.largest, limit.used >= limit.most
    summary = state.summary + (" It refuses every further client." if is_full else "")
    if pool:
        idle = max(0, pool.clients - pool.waiting - pool.active_servers)
        summary += f" The pool {pool.name} has {pool.clients:,} of them: {pool.waiting:,} wait, and {idle:,} are idle."
    if state.commonest:
        summary += f" The application with most clients is {state.commonest[0]}, with {state.commonest[1]:,}."
    raise_it = f"in pgbouncer.ini, raise {limit.setting} from {limit.most:,} to {2 * limit.most:,}, {RELOAD}"
    cost = "a file descriptor for each client, so check PgBouncer's limit on open files. A leak would fill it again."
    close = "have the application close its idle connections or shrink its own pools, or set client_idle_timeout"
    yield Finding(
        culprit=pool.artifact if pool else state.subject,
        database=pool.server_database if pool else None,
        via=state.subject,
        headline=f"PgBouncer {'refuses' if is_full else 'is about to refuse'} clients at {limit.setting}",
        summary=summary,
        is_confirmed=True,
        # Where clients pile up in a queue, that queue is the cause, and is told first.
        impact=MOST if pool and pool.waiting >= MOST * pool.clients else FAILING_LOGINS * observations.size.load_scale,
        fixes=(by_hand(raise_it, cost, "clients connect."), by_hand(close, "a change in it.", "clients connect.")),
        avoid="raise max_connections or pool_size; neither is the limit.",
        variant="piled_up" if pool and pool.waiting >= MOST * pool.clients else "",
    )
