"""Both ends of replication: this server's connections, and which other target is at the far end of each."""

import math
import time

from monitor.artifacts import ArtifactType
from monitor.cluster.links import Dated, Link, standby_link, store_links, stored_links, subscription_link
from monitor.cluster.streaming import STREAMING, Receiver, Sender, Streaming, Subscriber
from monitor.collectors.base import Collector, Target
from monitor.collectors.subscriptions import SUBSCRIPTIONS, SubscriptionState
from monitor.collectors.wal import RECENT_PROMOTION_SECONDS, WAL
from monitor.db.dsn import address_of
from monitor.db.reader import Query

FRESH_SECONDS = 60
"""An older sample says nothing about now."""
RELINK_SECONDS = 60
"""Between two searches among the other targets, once the connections have stayed the same for as long."""
_SENDERS_QUERY = Query("wal_senders", Sender)
_RECEIVER_QUERY = Query("wal_receiver", Receiver)


class ReplicationCollector(Collector):
    """It sends no query to a server that takes no part in replication."""

    name = "replication"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._linked_at = -math.inf
        self._began_at = time.monotonic()
        self._has_any = fresh_streaming(target, time.time()) is not None

    def collect(self, now: float) -> None:
        target, facts = self.target, self.target.known_facts()
        _, wal = target.history.latest(WAL, now) or (0, None)
        followers, sample = wal.followers if wal else (), None
        read_at, states = target.history.latest(SUBSCRIPTIONS, now) or (0, [])
        states = states if now - read_at <= FRESH_SECONDS else []
        # One more, empty, says that its connections have ended.
        had_any, self._has_any = self._has_any, bool(followers or states)
        if facts.can_monitor and (self._has_any or had_any):
            senders: list[Sender] | None = []
            receivers: list[Receiver] | None = []
            if facts.is_standby or any(one.pid for one in followers):
                with target.server.read() as reader:
                    senders = self.try_rows(reader, _SENDERS_QUERY, "The WAL senders")
                    receivers = self.try_rows(reader, _RECEIVER_QUERY, "The WAL receiver") if facts.is_standby else []
            now = time.time()  # Ages count back from here.
            ports = (target.setting("port", now), address_of(target.config.dsn).rpartition(":")[2])
            sample = Streaming(
                facts.system_id,
                tuple({int(port) for port in ports if port.isdigit()}),
                tuple(senders or ()),
                next(iter(receivers or ()), None),
                tuple(one.name for one in followers if one.type == ArtifactType.SLOT and one.state == "logical"),
                tuple(_subscriber(state, now - read_at) for state in states if state.subscription.slot),
            )
            target.history.append(STREAMING, now, sample)
        if len(target.fleet) > 1 and self._is_due(sample):
            self._linked_at = time.monotonic()
            note_upstreams(target, now)

    def _is_due(self, sample: Streaming | None) -> bool:
        ends = [sample.receiver, *sample.subscribers] if sample else []
        ages = [end.seconds for end in ends if end and end.seconds is not None]
        youngest = min([*ages, time.monotonic() - self._began_at]) if any(ends) else math.inf
        return youngest < RELINK_SECONDS or time.monotonic() - self._linked_at >= RELINK_SECONDS


def _subscriber(state: SubscriptionState, since_read: float) -> Subscriber:
    one = state.subscription
    ages = (w.seconds + since_read for w in state.workers if w.table_oid is None and not w.is_connecting)
    return Subscriber(one.artifact, one.bare_name, one.slot or "", max(ages, default=None))


def fresh_streaming(target: Target, at: float) -> Dated | None:
    seen = target.history.latest(STREAMING, at)
    return seen if seen and at - seen[0] <= FRESH_SECONDS else None


def note_upstreams(target: Target, now: float) -> None:
    """Stores which targets it replicates from, by what all of them have recorded. It sends no query."""
    name, own = target.config.name, fresh_streaming(target, now)
    stored = stored_links(target.history, now)
    links = {link.key: link for link in stored if not _has_left(target, link, own, now)}
    if own and (own[1].receiver or own[1].subscribers):
        ids = (own[1].system_id, None)
        candidates = (
            one
            for one in target.fleet.values()
            if one is not target and (own[1].subscribers or not ids[0] or (one.facts and one.facts.system_id) in ids)
        )
        others = {one.config.name: seen for one in candidates if (seen := fresh_streaming(one, now))}
        found = [
            standby_link(name, own, others),
            *(subscription_link(name, own, s, others) for s in own[1].subscribers),
        ]
        for link in filter(None, found):
            if link.is_proved or link.key not in links or not links[link.key].is_proved:
                links[link.key] = link
    if list(links.values()) != stored:
        store_links(target.history, now, list(links.values()))


def _has_left(target: Target, link: Link, own: Dated | None, now: float) -> bool:
    """It has long been a primary, or streamed from elsewhere, and its old upstream runs. One that is down stays."""
    if target.facts is None:
        return False
    if target.facts.system_id not in (link.system_id, None):
        return True
    if link.subscription:
        # Only while it answers can a subscription be seen to have gone.
        read_at, _ = target.history.latest(WAL, now) or (0, None)
        subscribed = [one.subscription for one in own[1].subscribers] if own else []
        return now - read_at <= FRESH_SECONDS / 2 and link.subscription not in subscribed
    upstream = target.fleet.get(link.upstream)
    at, theirs = (upstream.history.latest(WAL, now) if upstream else None) or (0, None)
    if theirs is None or now - at > FRESH_SECONDS:
        return False
    if target.facts.is_standby:
        receiver = own[1].receiver if own else None
        # It must have been streaming still, after the upstream was seen without it.
        is_old = bool(own and own[0] > at and receiver and receiver.seconds > RECENT_PROMOTION_SECONDS)
        is_listed = any(link.is_known_upstream_as(one.artifact) and one.pid for one in theirs.followers)
        return is_old and theirs.sees_standbys and not theirs.itself and not is_listed
    _, wal = target.history.latest(WAL, now) or (0, None)
    return wal is not None and not wal.itself and now - (wal.promoted_at or 0) > RECENT_PROMOTION_SECONDS
