"""A promotion, as this server, the other members and Patroni show it."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.cluster.patroni import LeaderChange, PatroniAccount, read_account
from monitor.collectors.log import LOG
from monitor.collectors.wal import RECENT_PROMOTION_SECONDS, WAL
from monitor.errors import CannotSee
from monitor.signals import Sign
from profiler.cluster import ClusterFacts

MAX_ASKED = 3
"""Members' Patronis, each of which may take its whole timeout."""
SAME_CHANGE_SECONDS = 3
"""Patroni dates a promotion as we do, by the new timeline's history file."""
ENTRY_SECONDS, POLL_SECONDS = 12, 1
"""It writes its entry one loop after the promotion, which by default is 10 s."""
_STOPS_AND_STARTS = re.compile(
    r"received \w+ shutdown request|database system is (shut down|ready to accept connections)"
)


@dataclass(frozen=True)
class Promotion(Observation):
    at: datetime | None
    standbys: int | None
    successor: str | None = None
    """The member that was promoted, if that is not this server."""
    is_replaced: bool = False
    """This server was the primary until then."""
    old_primary: str = ""
    """A sentence on what has become of it."""
    has_two_primaries: bool = False
    patroni: str = ""

    @property
    def summary(self) -> str:
        if self.at is None:
            return f"This server was not promoted. {self.patroni}".strip()
        standbys = "" if self.standbys is None else f", and has {units.counted(self.standbys, 'standby')}"
        place = " in place of this server" if self.is_replaced else ""
        promoted = f"{self.successor or 'This server'} became the primary{place} at {self.at:%Y-%m-%d %H:%M:%S} UTC"
        return " ".join(filter(None, (f"{promoted}{standbys}.", self.old_primary, self.patroni)))

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.CHANGED: self.at})


@tool(ArtifactType.DATABASE)
def inspect_promotion(context: ToolContext, database: Artifact) -> Promotion:
    """Shows when this server or another member was promoted, what became of the old primary, and what Patroni says."""
    window, name, cluster = context.window, context.target.config.name, context.description.cluster
    if not (last := window.history.latest(WAL, window.until)):
        raise CannotSee("its WAL position was not read")
    (read_at, wal), failover = last, cluster and cluster.failover
    account, unread = _ask_patroni(context)
    promoted_at = failover.at if failover else wal.promoted_at
    # The server's clock may be ahead of ours.
    deadline = min(promoted_at or 0, time.time()) + ENTRY_SECONDS
    while account and promoted_at and not _entry_for(account, promoted_at) and time.time() < deadline:
        time.sleep(POLL_SECONDS)
        account, unread = _ask_patroni(context)
    change = account.changes[-1] if account and account.changes else None
    at, successor, is_replaced = wal.promoted_at, None, False
    if failover and failover.new_primary != name:
        at, successor, is_replaced = failover.at, failover.new_primary, failover.old_primary == name
    elif context.outage and not wal.itself and change and change.at and change.at > read_at:
        # The new primary is no target, or has not been read since.
        at, successor, is_replaced = change.at, change.leader or "Another member", True
    standbys = sum(one.is_connected_standby for one in wal.followers)
    old, has_two = _old_primary(context, cluster) if cluster and failover else ("", False)
    promotion = Promotion(
        database,
        datetime.fromtimestamp(at, UTC) if at else None,
        standbys if wal.sees_standbys and not successor else None,
        successor,
        is_replaced,
        old,
        has_two,
        _patronis_words(account, at) if account else unread,
    )
    context.saw(database, promotion.summary)
    return promotion


def _old_primary(context: ToolContext, cluster: ClusterFacts) -> tuple[str, bool]:
    """And whether it still runs as one."""
    assert cluster.failover is not None
    at, until = cluster.failover.at, context.window.until
    if (old := cluster.member(cluster.failover.old_primary)) is None or old.name not in context.target.fleet:
        return "", False
    history = context.target.fleet[old.name].history
    log = [entry for _, batch in history.read(LOG, at - RECENT_PROMOTION_SECONDS, until) for entry in batch]
    said = " | ".join(found[0] for e in log if e.at <= at + 1 and (found := _STOPS_AND_STARTS.match(e.message)))
    start = f"The old primary, {old.name},"
    if re.search(r"(fast|smart) shutdown request \| database system is shut down$", said):
        start += " was shut down cleanly first, as in a switchover, and"
    if old.is_down:
        return f"{start} does not answer.", False
    if old.is_standby:
        follows = cluster.upstream_of(old.name)
        return f"{start} is now a standby" + (f" of {follows}." if follows else "."), False
    # The time of the promotion is cut to the second.
    read_at, _ = history.latest(WAL, until) or (0, None)
    if read_at <= at + 1:
        return f"{start} has not been read since.", False
    return f"{start} still runs as a primary, so both can take writes.", True


def _ask_patroni(context: ToolContext) -> tuple[PatroniAccount | None, str]:
    """Any member's will do, and this one's may have gone with its host. Without an answer, a sentence on why."""
    target, cluster, failure = context.target, context.description.cluster, None
    streaming = (
        {end for one in cluster.links if not one.subscription for end in (one.follower, one.upstream)}
        if cluster
        else ()
    )
    down = {one.name for one in cluster.members if one.is_down} if cluster else ()
    members = [target, *(one for name, one in target.fleet.items() if name in streaming and one is not target)]
    configs = sorted((one.config for one in members if one.config.patroni_url), key=lambda one: one.name in down)
    for config in configs[:MAX_ASKED]:
        try:
            return read_account(config), ""
        except CannotSee as error:
            failure = error
    if failure:
        return None, f"Patroni could not be read: {failure}."
    is_patronis = target.facts is not None and target.managed_by == "patroni"
    return None, "With patroni_url, this report would have Patroni's own account." if is_patronis else ""


def _entry_for(account: PatroniAccount, promoted_at: float) -> LeaderChange | None:
    """One with no time cannot be told from an earlier promotion's."""
    return next((one for one in account.changes if one.at and abs(one.at - promoted_at) <= SAME_CHANGE_SECONDS), None)


def _patronis_words(account: PatroniAccount, promoted_at: float | None) -> str:
    if promoted_at is None:
        return account.members_sentence
    if (change := _entry_for(account, promoted_at)) is None:
        return f"Patroni's history has no entry for that. {account.members_sentence}"
    ended = f"timeline {change.ended_timeline} ended at {change.position >> 32:X}/{change.position & 0xFFFFFFFF:X}"
    when = f" at {datetime.fromtimestamp(change.at, UTC):%H:%M:%S} UTC" if change.at else ""
    leader = f", and {change.leader} became the leader{when}" if change.leader else when
    return f"By Patroni's history, {ended}{leader}. {account.members_sentence}"
