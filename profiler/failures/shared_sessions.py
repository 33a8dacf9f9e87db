"""Outside session mode, a pool's clients take turns on its backends, and each finds what the others have left there."""

from dataclasses import replace

from monitor.db.connection import APPLICATION_NAME
from monitor.pooler.samples import POOLERS
from profiler.failures.explanation import Explanation, Remedy
from profiler.window import Window

_NEW_BACKENDS = (
    "run RECONNECT in PgBouncer's console. Then have the client that changes its session, such as pg_dump or a job "
    "that runs SET, connect to PostgreSQL's own port or use SET LOCAL"
)


def through_shared_sessions(
    explanation: Explanation, window: Window, database: str | None, roles: tuple[str | None, ...]
) -> Explanation:
    """Blames the senders' pool for the state of their sessions, if they have such a pool."""
    pools = (pool for _, poolers in window.recorded(POOLERS)[-1:] for pooler in poolers for pool in pooler.pools)
    shared = [
        pool
        for pool in pools
        if pool.mode != "session" and pool.servers and pool.user in roles and database in (None, pool.server_database)
    ]
    if (pool := max(shared, key=lambda one: one.clients, default=None)) is None:
        return explanation
    sharing = f"the pool {pool.name} is in {pool.mode} mode, where clients take turns on the same sessions"
    remedies = explanation.remedies
    if explanation.session_state == "settings":
        remedies = (Remedy(_NEW_BACKENDS, "the pool opens new connections as the old ones become free."), *remedies)
    connected = sum(
        group.count
        for _, sample in window.samples[-1:]
        for group in sample.connections
        if group.role in roles and group.client != APPLICATION_NAME and database in (None, group.database)
    )
    # A client may have changed its own settings, and one that is connected in another way may have had the errors.
    is_guess = explanation.session_state == "settings" or connected > sum(one.servers for one in shared)
    chain = (*explanation.chain, sharing)
    return replace(explanation, chain=chain, remedies=remedies, culprit=pool.artifact, is_guess=is_guess)
