"""Turns what one console shows into a sample."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache

from monitor.collectors.base import Target
from monitor.collectors.log import LOG
from monitor.collectors.pooler.routes import Routes
from monitor.pooler.console import Console, Row, number, servers_in
from monitor.pooler.refusals import refusals_of
from monitor.pooler.samples import NOTICEABLE_WAIT_SECONDS, Client, Limit, Pool, PoolerSample, ServerLink, Traffic

POOLS_KEPT, LINKS_KEPT = 50, 200
"""In one sample. The pools with the longest waits come first."""
MICROSECOND = 1e-6
MIN_MEAN_WAITERS = 0.5
"""With fewer clients waiting on average, a long mean wait is that of a few, for a connection to be opened."""
MIN_TRAFFIC_SECONDS = 0.5
LINKS_CORE_SHARE = 0.02
"""SHOW CLIENTS lists thousands on a large pooler, which does nothing else meanwhile."""
CHEAP_SECONDS = 0.1
NEAR_LIMIT = 0.9
REFUSED_SECONDS = 60
"""By default, it tries to log in again every 15 s."""

_TOTALS = ("total_xact_count", "total_query_count", "total_xact_time", "total_wait_time")


class Sampler:
    def __init__(self, target: Target, console: Console) -> None:
        self.console, self._target, self._routes = console, target, Routes(target, console.address)
        self.undecided: list[str] = []
        """The databases with clients of which it cannot be told whether they lead to the target."""
        self.serves_only_others = False
        """With a `*` entry, it lists a database only while that is in use, so an empty list says nothing."""
        self._totals: tuple[float, dict[str, list[int]]] = (0, {})
        self._stalled_since: dict[str, float] = {}
        self._used_at: dict[str, float] = {}
        self._links_due_at = 0.0

    def sample(self, now: float, lasting_pids: Callable[[], Collection[int] | None]) -> PoolerSample:
        """`lasting_pids` gives the backends whose clients are worth recording, or None for all that have one."""
        show = self.console.show
        rows, databases = show("POOLS"), {row["name"]: row for row in show("DATABASES")}
        settings, users = {row["key"]: row["value"] for row in show("CONFIG")}, {r["name"]: r for r in show("USERS")}
        state, servers = self.console.show_if_known("STATE"), cache(lambda: show("SERVERS"))
        is_paused = any(row["key"] == "active" and row["value"] == "no" for row in state or ())

        leads_here = self._routes.sort(list(databases.values()), rows, servers)
        in_use = {row["database"] for row in rows if number(row, "cl_active") + number(row, "cl_waiting")}
        self.undecided = sorted(name for name in in_use if leads_here.get(name, False) is None)
        watches = self._target.config.watches
        own = {name for name, leads in leads_here.items() if leads and watches(databases[name]["database"])}
        self.serves_only_others = set(leads_here.values()) == {False}
        by_user: Counter[str] = Counter()
        for row in rows:
            by_user[row["user"]] += servers_in(row)
        pools = [
            _pool(row, databases[row["database"]], users.get(row["user"], {}), settings, by_user[row["user"]])
            for row in rows
            if row["database"] in own
        ]
        pools = [replace(pool, state="paused") for pool in pools] if is_paused else pools
        traffic = {one.database: one for one in self._traffic(now) if one.database in own}
        pools = sorted(self._with_waits(pools, traffic, now), key=lambda pool: (-pool.wait, -pool.clients))[:POOLS_KEPT]
        limit = self._client_limit(settings, [databases[name] for name in own]) if own else None
        return PoolerSample(
            self.console.address,
            tuple(self._with_links(pools, servers, lasting_pids)),
            tuple(traffic[name] for name in dict.fromkeys(pool.database for pool in pools) if name in traffic),
            limit,
            float(settings.get("query_wait_timeout") or 0),
            state is not None,
            commonest=self._commonest_client() if limit and limit.share >= NEAR_LIMIT else None,
            log_file=self._log_file(settings),
        )

    def _log_file(self, settings: Row) -> str | None:
        is_usable = settings.get("log_pooler_errors") == "1" and settings.get("logfile", "").startswith("/")
        is_ours = self._routes.is_pooler_local and not self.serves_only_others
        return settings["logfile"] if is_usable and is_ours else None

    def _traffic(self, now: float) -> Iterator[Traffic]:
        then, earlier = self._totals
        if 0 <= now - then < MIN_TRAFFIC_SECONDS:
            return
        totals = {row["database"]: [number(row, name) for name in _TOTALS] for row in self.console.show("STATS")}
        self._totals = now, totals
        for database in totals.keys() & earlier.keys() if now > then else ():
            gains = [new - old for new, old in zip(totals[database], earlier[database], strict=True)]
            if any(gains) and min(gains) >= 0:  # They start again at a restart.
                transactions, queries, lasted, waited = gains
                held = max(0, lasted - waited)  # A transaction is timed from its arrival.
                yield Traffic(database, now - then, transactions, queries, held * MICROSECOND, waited * MICROSECOND)

    def _with_waits(self, pools: list[Pool], traffic: dict[str, Traffic], now: float) -> Iterator[Pool]:
        # A client that is still logging in waits with no maxwait, so that wait is timed here.
        self._used_at |= {name: now for name, one in traffic.items() if one.transactions}
        stalled = (pool for pool in pools if not pool.servers and (pool.waiting or self._is_refused(pool, now)))
        self._stalled_since = {pool.name: min(now, self._stalled_since.get(pool.name, now)) for pool in stalled}
        queued = {pool.database for pool in pools if pool.waiting}
        for pool in pools:
            if pool.name in self._stalled_since and not pool.longest_wait:
                pool = replace(pool, longest_wait=now - self._stalled_since[pool.name])
            # The statistics are the whole database's, so they go to those of its pools that can have had the queue.
            may_queue = pool.waiting or (pool.database not in queued and pool.clients > pool.servers)
            one = traffic.get(pool.database)
            if one and may_queue and (pool.is_full or pool.cap) and one.wait_seconds >= MIN_MEAN_WAITERS * one.seconds:
                pool = replace(pool, mean_wait=one.wait_seconds / max(1, one.transactions))
            yield pool

    def _is_refused(self, pool: Pool, now: float) -> bool:
        """After a refused login, PgBouncer turns clients away at once. The queue is gone then, but not the trouble."""
        is_stalled = pool.name in self._stalled_since
        # A pool that nobody uses has no server connection either, and the refused logins are then somebody else's.
        if not is_stalled and now - self._used_at.setdefault(pool.database, now) > REFUSED_SECONDS:
            return False
        log = [entry for _, entries in self._target.history.read(LOG, now - REFUSED_SECONDS, now) for entry in entries]
        return len(refusals_of(pool, log)) >= (1 if is_stalled else 2)

    def _with_links(
        self, pools: list[Pool], servers: Callable[[], list[Row]], lasting_pids: Callable[[], Collection[int] | None]
    ) -> list[Pool]:
        queued = {(pool.database, pool.user) for pool in pools if pool.wait >= NOTICEABLE_WAIT_SECONDS}
        pids = lasting_pids() if any(pool.active_servers for pool in pools) else ()
        if (not queued and pids is not None and not pids) or (began := time.monotonic()) < self._links_due_at:
            return pools

        def is_wanted(row: Row) -> bool:
            is_lasting = row["link"] and (pids is None or number(row, "remote_pid") in pids)
            return row["state"] != "new" and bool(is_lasting or (row["database"], row["user"]) in queued)

        by_pool: dict[tuple[str, str], list[Row]] = {(pool.database, pool.user): [] for pool in pools}
        for row in [row for row in servers() if (row["database"], row["user"]) in by_pool and is_wanted(row)]:
            by_pool[row["database"], row["user"]].append(row)
        # A backend can change hands between the two lists, so each side must name the other.
        clients = self.console.show("CLIENTS") if any(by_pool.values()) else []
        linked = {(row["ptr"], row["link"]): _client(row) for row in clients if row["link"]}
        self._rest_if_slow(began)

        def links(rows: list[Row]) -> tuple[ServerLink, ...]:
            return tuple(
                ServerLink(number(r, "remote_pid"), linked.get((r["link"], r["ptr"]))) for r in rows[:LINKS_KEPT]
            )

        return [replace(pool, links=links(by_pool[pool.database, pool.user])) for pool in pools]

    def _commonest_client(self) -> tuple[str, int] | None:
        if (began := time.monotonic()) < self._links_due_at:
            return None
        names = Counter(client.application or client.host for client in map(_client, self.console.show("CLIENTS")))
        self._rest_if_slow(began)
        return next(iter(names.most_common(1)), None)

    def _rest_if_slow(self, began: float) -> None:
        if (seconds := time.monotonic() - began) > CHEAP_SECONDS:
            self._links_due_at = began + seconds / LINKS_CORE_SHARE

    def _client_limit(self, settings: Row, databases: list[Row]) -> Limit | None:
        counts = {row["list"]: row["items"] for row in self.console.show("LISTS")}
        limits = [Limit("max_client_conn", number(counts, "used_clients"), number(settings, "max_client_conn"))]
        for row in databases:
            used, most = number(row, "current_client_connections"), number(row, "max_client_connections")
            limits.append(Limit("max_db_client_connections", used, most))
        return max((limit for limit in limits if limit.most > 0), key=lambda limit: limit.share, default=None)


def _pool(row: Row, database: Row, user: Row, settings: Row, users_servers: int) -> Pool:
    caps = (
        Limit("max_db_connections", number(database, "current_connections"), number(database, "max_connections")),
        Limit("max_user_connections", users_servers, number(settings | user, "max_user_connections")),
    )
    waiting, is_sized_by_user = number(row, "cl_waiting"), bool(user.get("pool_size", "").strip())
    return Pool(
        database=row["database"],
        user=row["user"],
        server_database=database["database"],
        mode=row["pool_mode"],
        size=number(user if is_sized_by_user else database, "pool_size"),
        clients=number(row, "cl_active") + waiting,
        waiting=waiting,
        longest_wait=number(row, "maxwait") + number(row, "maxwait_us") * MICROSECOND,
        servers=servers_in(row),
        active_servers=number(row, "sv_active"),
        state="paused" if number(database, "paused") else "disabled" if number(database, "disabled") else "open",
        cap=next((cap for cap in caps if 0 < cap.most <= cap.used), None),
        is_sized_by_user=is_sized_by_user,
    )


def _client(row: Row) -> Client:
    host = f"[{row['addr']}]" if ":" in row["addr"] else row["addr"]
    address = f"local pid {row['remote_pid']}" if host == "unix" else f"{host}:{row['port']}"
    return Client(row.get("application_name", ""), address)
