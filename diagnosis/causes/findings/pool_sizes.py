"""Whether a pool whose connections all do useful work can be made larger, and by how much."""

import math
from dataclasses import dataclass

from diagnosis.fixes.fix import Fix, by_hand
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.pools import PoolState
from monitor import units
from monitor.signals import Metric

USABLE_SHARE = 0.8
"""Of the server's connections. Above it, pgmedic's own rule says that they are running out."""
BUSY_SHARE = 0.8
"""Of the server's cores. Above it, further sessions only slow each other down."""
RELOAD = "and run RELOAD in PgBouncer's console"


@dataclass(frozen=True)
class Sizing:
    has_cores: bool
    facts: str
    fix: Fix
    is_measured: bool = True
    """False where the server may have no core to spare, and its host cannot be seen."""


def sizing_of(state: PoolState, observations: Observations) -> Sizing:
    assert state.occupancy
    pool, running, cores = state.pool, state.occupancy.running, observations.size.cores
    is_seen = observations.size.memory_bytes is not None
    load = f"The server's queries kept {state.occupancy.all_running:.1f} cores busy, I/O included"
    load += (
        f", and it has {units.number(cores)}." if is_seen else ". Its host cannot be seen, so check that it has more."
    )
    is_measured = is_seen or state.occupancy.all_running < BUSY_SHARE
    spare_cores = BUSY_SHARE * cores - state.occupancy.all_running
    by_cores = math.floor(pool.servers * spare_cores / running) if running else math.inf
    if spare_cores <= 0 or by_cores < 1:
        title = "make the heaviest queries cheaper (daemon statements lists them), send fewer, or add cores"
        return Sizing(False, load, by_hand(title, "work on the application, or a larger host.", "the waits shorten."))

    # The mean number of waiting clients is their waiting time for each second.
    waiting = state.traffic.wait_seconds / state.traffic.seconds if state.traffic and pool.mean_wait else 0
    wanted = max(state.most_wanted, pool.servers + math.ceil(waiting), pool.servers + 1)
    more, levels = int(min(wanted - pool.servers, max(1, by_cores / state.alike))), observations.description.levels
    more = more if is_measured else min(more, pool.servers)
    facts = f"Up to {wanted:,} clients wanted a connection at once. {load}"
    size = f"pool_size of the user {pool.user}" if pool.is_sized_by_user else f"pool_size of {pool.database}"
    setting = size if pool.is_full or not pool.cap else pool.cap.setting
    was = pool.size if pool.is_full or not pool.cap else pool.cap.most
    if (used := levels.get(Metric.CONNECTIONS)) and (share := levels.get(Metric.CONNECTIONS_USED)):
        limit = round(used / share)
        free = math.floor((USABLE_SHARE * limit - used) / state.alike)
        facts += f" max_connections leaves clients {limit:,} connections, of which {used:,.0f} are in use"
        facts += f", and {state.alike} pools would grow" if state.alike > 1 else ""
        if free < 1:
            title = f"close connections elsewhere or raise max_connections, and then raise {setting} from {was:,}"
            fix = by_hand(title, "a new max_connections needs a restart.", "the waits shorten.")
            return Sizing(True, f"{facts}, so it allows no larger pool.", fix, is_measured)
        facts += f", so it allows {'that many' if free >= wanted - pool.servers else f'only {free:,} more'}."
        more = min(more, free)
    title = f"in pgbouncer.ini, raise {setting} from {was:,} to {was + more:,}, {RELOAD}"
    if pool.is_full and pool.cap:
        title += f". Raise {pool.cap.setting} too, which is {pool.cap.most:,}"
    cost = f"up to {units.counted(more, 'more backend')}"
    each = f"each database of {pool.user}" if pool.is_sized_by_user else f"each user of {pool.database}"
    cost += f" for {each}, in each PgBouncer." if setting == size else " in each PgBouncer."
    expect = "no client waits." if pool.servers + more >= wanted else "the waits shorten, but do not end."
    return Sizing(True, facts, by_hand(title, cost, expect), is_measured)
