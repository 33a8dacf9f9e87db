"""What `init` and `doctor` notice of a pooler in front of a server, and of a backup tool behind it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from psycopg.conninfo import make_conninfo

from daemon.config import checked_dsn
from daemon.setup.clusters import local_clusters
from daemon.setup.files import NewTarget
from diagnosis.causes.findings.backup_problems import problems_of, state_of
from monitor import units
from monitor.addresses import host_of
from monitor.backups.status import TOOL_NAMES, stanza_in, tool_in
from monitor.collectors.backups import BackupCollector, view_of
from monitor.collectors.pooler import HOW_TO_WATCH, PoolerCollector, UnwatchedPoolerCollector
from monitor.collectors.pooler.log import PoolerLogCollector
from monitor.config import is_loopback
from monitor.db.dsn import address_of
from monitor.errors import BlindSpot, CannotSee
from monitor.pooler.console import DATABASE, is_waiting_in_pgbouncer
from monitor.pooler.local import USUAL_PORT, local_poolers
from monitor.watcher import Watcher

Said = tuple[Literal["ok", "gap", "off", "hint"], str, str | None]
"""A status, a finding, and what to do."""


def with_stack(target: NewTarget) -> NewTarget:
    """It connects to nothing, since the role may not exist yet."""
    address = address_of(checked_dsn(target.dsn, "--dsn"))
    host, port = host_of(address), int(port) if (port := address.rpartition(":")[2]).isdecimal() else 0
    is_local = host == "local" or host.startswith("/") or is_loopback(host)
    poolers = local_poolers() if is_local else []
    if (port == USUAL_PORT and not target.cluster) or any(one.port == port and one.is_running for one in poolers):
        console = make_conninfo(host=None if host == "local" else host, port=port, user="pgmedic", dbname=DATABASE)
        return replace(target, pooler_dsn=console, is_pooled=True)
    clusters = [target.cluster] if target.cluster else local_clusters() if is_local else []
    command = next((one.archive_command for one in clusters if one.port == port), "")
    found = next((one.console_dsn for one in poolers if one.may_lead_to(port)), None)
    return replace(target, pooler_dsn=found, backup_tool=tool_in(command), stanza=stanza_in(command))


def notices(target: NewTarget, config_name: str) -> Iterator[str]:
    watch = f"add the role pgmedic to its auth_file and stats_users, and fill in pooler_dsn in {config_name}"
    if target.is_pooled:
        direct = "Point dsn at PostgreSQL's own port, or a full pool will hide the server"
        yield f"{target.name} seems to be a PgBouncer. {direct}. To watch its pools, {watch} (docs/pooler.md)."
    elif target.pooler_dsn:
        yield f"A PgBouncer on this host may serve {target.name}. To watch its pools, {watch} (docs/pooler.md)."
    if target.backup_tool:
        fill_in = f"fill in [[targets.backups]] in {config_name} (docs/backups.md)"
        yield f"{target.name} archives with {TOOL_NAMES[target.backup_tool]}. To watch its backups, {fill_in}."


def _spots(watcher: Watcher, kind: type[PoolerCollector | BackupCollector]) -> Iterator[Said]:
    state = watcher.states[kind]
    for spot in (*state.collector.blind_spots, state.failure):
        if isinstance(spot, BlindSpot):
            yield "gap", f"{spot.unseen}.", spot.fix


def check_pooler(watcher: Watcher) -> Iterator[Said]:
    target, direct = watcher.target, "point dsn at PostgreSQL's own port"
    config = target.config
    if is_waiting_in_pgbouncer(config, target.server, watcher.outage):
        finding = "dsn goes through PgBouncer, which answers, but gives no server connection: its pool may be full."
        yield "gap", finding, f"{direct}." if config.pooler_dsn else f"{direct}. Then {HOW_TO_WATCH}."
    elif config.pooler_dsn and target.server.is_pooled:
        yield "hint", "dsn goes through a pooler, so a full pool can hide the server.", f"{direct}."
    yield from _spots(watcher, PoolerCollector)
    for sample in watcher.collector(PoolerCollector).latest:
        if not sample.outage:
            pools = units.counted(len(sample.pools), "pool")
            yield "ok", f"PgBouncer at {sample.address} can be read, and has {pools} of this server.", None
    of_log, of_unwatched = (watcher.collector(kind) for kind in (PoolerLogCollector, UnwatchedPoolerCollector))
    for spot in (*of_log.blind_spots, *of_unwatched.blind_spots):
        if isinstance(spot, BlindSpot):
            yield "hint", f"{spot.unseen}.", spot.fix


def check_backups(watcher: Watcher) -> Iterator[Said]:
    """Whether the backups can be seen. Whether they are good is only told, and left to the check-up."""
    target, collector = watcher.target, watcher.collector(BackupCollector)
    if not target.config.backups:
        with suppress(CannotSee), target.server.read() as reader:
            command = view_of(target, reader).archive_command
            if tool := tool_in(command):
                name = f' and name = "{stanza}"' if (stanza := stanza_in(command)) else ""
                cure = f'add [[targets.backups]] with tool = "{tool}"{name}, as docs/backups.md shows.'
                yield "hint", f"archive_command runs {TOOL_NAMES[tool]}, and its backups are not watched.", cure
        return
    collector.wait()
    watcher.collect(BackupCollector)
    yield from _spots(watcher, BackupCollector)
    for status in collector.latest:
        if problem := next(problems_of(status, time.time()), None):
            yield "hint", problem.summary, None
        else:
            archive = " Its archive was not checked in full." if status.gaps is None else ""
            yield "ok", state_of(status, time.time()) + archive, None
