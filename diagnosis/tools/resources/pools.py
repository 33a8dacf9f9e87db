"""A pooler and its pools, from the recorded samples."""

from collections import Counter
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, session_artifact
from monitor.db.dsn import address_of, database_of, role_of
from monitor.errors import CannotSee
from monitor.pooler.console import is_waiting_in_pgbouncer
from monitor.pooler.refusals import refusals_of
from monitor.pooler.samples import NOTICEABLE_WAIT_SECONDS, POOLERS, Client, Limit, Pool, PoolerSample, Traffic
from monitor.signals import Metric, Sign
from profiler.graph.artifact_graph import Edge
from profiler.pools.clients import client_behind
from profiler.pools.occupancy import Held, Occupancy, Use, occupancy_of

LONGEST_SPAN_SECONDS = 60
"""What holds a pool now matters more than what held it earlier."""
MEMORY_SECONDS = 86400
SAMPLES_SEARCHED = 200


@dataclass(frozen=True)
class PoolState(Observation):
    pooler: PoolerSample
    pool: Pool
    """Both as last seen with a queue, or else as last seen."""
    queued_samples: int = 0
    worst_wait: float = 0
    most_wanted: int = 0
    """The most clients that had a server connection or waited for one."""
    is_ongoing: bool = False
    traffic: Traffic | None = None
    occupancy: Occupancy | None = None
    clients: tuple[tuple[Client, int], ...] = ()
    """Those that hold it in its largest use, each with its backend's pid."""
    refusal: str | None = None
    """The server's log on a login of its user."""
    alike: int = 1
    """The pools in all PgBouncers that its pool_size governs, with this one."""

    @property
    def application(self) -> Artifact | None:
        """The one with most of those clients."""
        names = Counter(client.application or f"{self.pool.user}@{client.host}" for client, _ in self.clients)
        return next((Artifact(ArtifactType.CLIENT, name) for name, _ in names.most_common(1)), None)

    @property
    def queue(self) -> str:
        pool = self.pool
        where = f"the pool {pool.name} (PgBouncer at {self.pooler.address}, {pool.mode} mode)"
        if not self.queued_samples:
            return f"No client waited in {where}."
        who = units.counted(pool.waiting, "client") if pool.waiting else "Clients"
        verb = "waited" if not self.is_ongoing else "waits" if pool.waiting == 1 else "wait"
        return f"{who} {verb} up to {units.duration(self.worst_wait)} for a connection in {where}."

    @property
    def summary(self) -> str:
        pool, uses = self.pool, self.occupancy.uses if self.occupancy else ()
        state = "" if pool.state == "open" else f" It is {pool.state}."
        shares = ", ".join(f"{units.percent(one.share)} {one.use}" for one in uses)
        size = f"{pool.servers} of {pool.size or 'unlimited'} server connections"
        return f"{self.queue}{state} It has {size}, for {units.counted(pool.clients, 'client')}" + (
            f": {shares}." if shares else "."
        )

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.HOLDS_CONNECTIONS: self.queued_samples or self.pool.state != "open"})


@tool(ArtifactType.POOL)
def inspect_pool(context: ToolContext, artifact: Artifact) -> PoolState:
    """Shows how many clients waited in a PgBouncer pool, for how long, and what its server connections were doing."""
    window = context.window
    seen = [
        (at, pooler, pool)
        for at, poolers in window.recorded(POOLERS)
        for pooler in poolers
        for pool in pooler.pools
        if pool.artifact == artifact
    ]
    if not seen:
        raise CannotSee("no such pool was recorded in the window")
    # One that is in trouble now comes before one that was worse earlier.
    troubled = [one for one in seen if one[2].state != "open" or one[2].wait >= NOTICEABLE_WAIT_SECONDS]
    current = [one for one in troubled if one[0] == seen[-1][0]]
    worst = max(reversed(current or seen), key=lambda one: (one[2].state != "open", one[2].wait))[1].address
    seen = [one for one in seen if one[1].address == worst]
    if not (queued := [one for one in seen if one[2].wait >= NOTICEABLE_WAIT_SECONDS]):
        _, pooler, pool = next((one for one in reversed(seen) if one[2].state != "open"), seen[-1])
        state = PoolState(artifact, pooler, pool, is_ongoing=pool is seen[-1][2])
        context.saw(artifact, state.summary)
        return state

    last_at, pooler, pool = queued[-1]
    is_ongoing, queued = pool is seen[-1][2], [one for one in queued if one[0] >= last_at - LONGEST_SPAN_SECONDS]
    # A mean wait is that of the time since the sample before. Sessions are sampled just after the pools.
    spans = [(at - max(one.longest_wait, _seconds_of(sample, one)), at + 1) for at, sample, one in queued]
    samples = [(at, sample) for at, sample in window.samples if any(since <= at <= until for since, until in spans)]
    # Once rolled up, the samples of pools and of sessions are no longer of the same moments.
    is_exact = last_at > window.history.progress().rolled_up_until
    occupancy = occupancy_of([(at, one) for at, _, one in queued], samples) if is_exact else None
    state = PoolState(
        artifact,
        pooler,
        pool,
        len(queued),
        max(one.wait for *_, one in queued),
        max(one.active_servers + one.waiting for *_, one in queued),
        is_ongoing,
        _traffic_of(pooler, pool),
        occupancy,
        _clients(context, pool, occupancy.uses[0]) if occupancy else (),
        next((one.shown_message for one in reversed(refusals_of(pool, window.recent_log))), None),
        sum(_is_sized_with(pool, other) for one in dict(window.recorded(POOLERS))[last_at] for other in one.pools),
    )
    context.saw(artifact, state.summary)
    if occupancy:
        _follow(context, state, occupancy.uses[0])
    return state


def _is_sized_with(pool: Pool, other: Pool) -> bool:
    is_same = other.user == pool.user if pool.is_sized_by_user else other.database == pool.database
    return is_same and other.is_sized_by_user == pool.is_sized_by_user and bool(other.clients or other is pool)


def _traffic_of(pooler: PoolerSample, pool: Pool) -> Traffic | None:
    return next((one for one in pooler.traffic if one.database == pool.database), None)


def _seconds_of(pooler: PoolerSample, pool: Pool) -> float:
    return traffic.seconds if pool.mean_wait and (traffic := _traffic_of(pooler, pool)) else 0


def _clients(context: ToolContext, pool: Pool, held: Held) -> tuple[tuple[Client, int], ...]:
    pids = {session.pid for session in held.sessions}
    linked = {
        link.pid: link.client for link in pool.links if link.client and (held.use is Use.IDLE or link.pid in pids)
    }
    if held.use is Use.IDLE_IN_TRANSACTION:
        exact = {one.pid: found.client for one in held.sessions if (found := client_behind(context.window, one))}
        linked = exact or linked
    return tuple((client, pid) for pid, client in linked.items())


def _follow(context: ToolContext, state: PoolState, held: Held) -> None:
    """To whatever has most of its connections."""
    pool, share = state.subject, units.percent(held.share)
    if held.holder:
        context.link(pool, Edge.BLOCKS, held.holder, Sign.HOLDS_UP_OTHERS)
        context.saw(held.holder, f"It holds the lock for which {share} of the pool waits.")
    elif held.use in (Use.IDLE, Use.IDLE_IN_TRANSACTION):
        alone = [session_artifact(held.sessions[0].pid)] if len(held.sessions) == 1 else []
        for holder in filter(None, [state.application, *alone]):
            context.link(pool, Edge.BLOCKS, holder)
            context.saw(holder, f"It has connections of the pool, {share} of which are {held.use}.")
    elif held.statement and (statement := context.window.statement(held.statement)):
        context.link(pool, Edge.MENTIONS, statement.artifact, Sign.TAKES_TIME, share=held.statement_share)
        context.saw(statement.artifact, f"It has {units.percent(held.statement_share)} of the pool.")


@dataclass(frozen=True)
class PoolerState(Observation):
    outage: str | None = None
    is_ongoing: bool = False
    answered_seconds_ago: float | None = None
    is_on_the_way: bool = False
    """pgmedic's own DSN goes through it."""
    limit: Limit | None = None
    largest: Pool | None = None
    """Of the target's pools, by clients, when the limit was last near."""
    commonest: tuple[str, int] | None = None

    @property
    def summary(self) -> str:
        if self.outage:
            ago = self.answered_seconds_ago
            seen = f"It last answered {units.duration(ago)} ago." if ago else "pgmedic has not seen it answer."
            return f"{self.outage}. {seen}" if self.is_ongoing else f"For a while, {self.outage}. It answers again."
        if not self.limit:
            return f"PgBouncer at {self.subject.name} answers."
        clients = units.counted(min(self.limit.used, self.limit.most), "client")  # The console is let in above it.
        return f"PgBouncer at {self.subject.name} has {clients}, and {self.limit.setting} is {self.limit.most:,}."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.FAILS: self.outage, Sign.HOLDS_CONNECTIONS: self.largest})


@tool(ArtifactType.POOLER)
def inspect_pooler(context: ToolContext, artifact: Artifact) -> PoolerState:
    """Shows whether a PgBouncer answers, and how near it is to refusing clients."""
    window = context.window
    if not (seen := [one for _, poolers in window.recorded(POOLERS) for one in poolers if one.artifact == artifact]):
        raise CannotSee("no such pooler was recorded in the window")
    if outages := [one.outage for one in seen if one.outage]:
        earlier = window.history.read(POOLERS, window.until - MEMORY_SECONDS, window.until, at_most=SAMPLES_SEARCHED)
        recorded = (*earlier, *window.recorded(POOLERS))
        answers = [at for at, own in recorded for one in own if one.artifact == artifact and not one.outage]
        ago = window.until - max(answers) if answers else None
        is_on_the_way = address_of(context.target.config.dsn) == artifact.name
        state = PoolerState(artifact, outages[-1], bool(seen[-1].outage), ago, is_on_the_way)
    else:
        fullest = max(reversed(seen), key=lambda one: one.client_limit.share if one.client_limit else 0)
        largest = max(fullest.pools, key=lambda pool: pool.clients, default=None)
        commonest = next((one.commonest for one in reversed(seen) if one.commonest), None)
        state = PoolerState(artifact, limit=fullest.client_limit, largest=largest, commonest=commonest)
        if largest:
            context.link(artifact, Edge.MENTIONS, largest.artifact)
            context.saw(largest.artifact, f"{largest.clients:,} of the clients are this pool's.")
    context.saw(artifact, state.summary)
    return state


@dataclass(frozen=True)
class OwnPool(Observation):
    """The pool in which pgmedic's own statements wait, if its DSN goes through a PgBouncer that answers."""

    pool: Artifact | None = None
    address: str = ""

    @property
    def summary(self) -> str:
        if self.pool is None:
            return "No PgBouncer was found to keep pgmedic from the server."
        return (
            f"dsn goes through PgBouncer at {self.address}, which answers, but gives pgmedic's statements no server "
            f"connection in the pool {self.pool.name}."
        )

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.HOLDS_CONNECTIONS: self.pool})


@tool(ArtifactType.METRIC, needs=Metric.SERVER_UP)
def find_own_pool(context: ToolContext, metric: Artifact) -> OwnPool:
    """When the server seems frozen, finds whether pgmedic is only waiting in a PgBouncer's pool."""
    config = context.target.config
    context.saw(metric)
    if not is_waiting_in_pgbouncer(config, context.target.server, context.outage):
        return OwnPool(metric)
    address, database, role = address_of(config.dsn), database_of(config.dsn), role_of(config.dsn)
    # A database can force one user on all its clients.
    recorded = (one for _, poolers in context.window.recorded(POOLERS)[-1:] for one in poolers)
    queued = [pool for one in recorded for pool in one.pools if pool.database == database and pool.waiting]
    pool = min(queued, key=lambda one: one.user != role, default=None)
    found = OwnPool(metric, pool.artifact if pool else Artifact(ArtifactType.POOL, f"{database}/{role}"), address)
    assert found.pool
    context.link(metric, Edge.BLOCKS, found.pool)
    context.saw(found.pool, found.summary)
    return found
