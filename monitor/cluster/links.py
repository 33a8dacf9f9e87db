"""Who replicates from whom. A restored copy has its original's system id, so a link rests on a connection."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from pydantic import TypeAdapter

from monitor.artifacts import Artifact, ArtifactType
from monitor.cluster.streaming import Receiver, Sender, Streaming, Subscriber
from monitor.history.store import History

SAME_START_SECONDS = 2
"""The two ends of a connection begin within a handshake of each other."""
NEAR_BYTES = 2**24
LASTING_SECONDS = 60
"""A worker that fails at once holds its slot for less."""
_KIND = "upstream"

Dated = tuple[float, Streaming]


@dataclass(frozen=True)
class Link:
    """It is kept in the follower's history, and outlasts the connection."""

    follower: str
    upstream: str
    name: str
    """What the upstream calls the follower."""
    slot: str | None
    system_id: str | None
    """The follower's."""
    subscription: Artifact | None = None
    """None for a standby."""
    is_proved: bool = True
    """If not, only a slot's name joins them: the subscription has not been seen connected."""

    @property
    def key(self) -> str:
        return self.subscription.id_from(None) if self.subscription else "standby"

    def is_known_upstream_as(self, artifact: Artifact) -> bool:
        return artifact in (Artifact(ArtifactType.STANDBY, self.name), Artifact(ArtifactType.SLOT, self.slot or ""))


_ADAPTER = TypeAdapter(Link)


def stored_links(history: History, at: float) -> list[Link]:
    return [_ADAPTER.validate_json(value) for value in history.versions(_KIND, at).values()]


def store_links(history: History, at: float, links: list[Link]) -> None:
    history.keep_versions(_KIND, at, ((link.key, _ADAPTER.dump_json(link).decode()) for link in links))


def upstreams_of(name: str, links_of: Callable[[str], list[Link]]) -> list[Link]:
    """From a standby up to its primary."""
    chain: list[Link] = []
    while (link := next((one for one in links_of(name) if not one.subscription), None)) and link not in chain:
        chain.append(link)
        name = link.upstream
    return chain


def standby_link(name: str, own: Dated, others: Mapping[str, Dated]) -> Link | None:
    """None unless just one of the others has the other end of its connection."""
    at, sample = own
    if (receiver := sample.receiver) is None:
        return None
    found = {
        upstream: sender
        for upstream, (its_at, its) in others.items()
        for sender in senders_to(receiver, at, its, its_at)
        if its.system_id == sample.system_id or None in (its.system_id, sample.system_id)
    }
    if len(found) > 1:
        found = {upstream: one for upstream, one in found.items() if receiver.port in others[upstream][1].ports}
    if len(found) != 1:
        return None
    ((upstream, sender),) = found.items()
    return Link(name, upstream, sender.name, sender.slot, sample.system_id)


def senders_to(receiver: Receiver, at: float, upstream: Streaming, its_at: float) -> Iterator[Sender]:
    """Several, if standbys of one name and with no slot have connected at the same moment."""
    for sender in upstream.senders:
        is_named_so = sender.name.partition(" ")[0] == receiver.application and sender.slot == receiver.slot
        # A proxy between them changes the port.
        is_there = receiver.port in upstream.ports or abs((sender.flushed or 0) - receiver.flushed) <= NEAR_BYTES
        began_together = abs((at - receiver.seconds) - (its_at - sender.seconds)) <= SAME_START_SECONDS
        if is_named_so and is_there and began_together and not sender.is_logical:
            yield sender


def subscription_link(name: str, own: Dated, subscriber: Subscriber, others: Mapping[str, Dated]) -> Link | None:
    """A subscription's connection string cannot be read, and the worker of a stuck one is seldom seen."""
    at, sample = own
    possible: dict[str, str] = {}
    for upstream, (its_at, its) in others.items():
        sender = next((one for one in its.senders if one.slot == subscriber.slot and one.is_logical), None)
        own_start = math.inf if subscriber.seconds is None else at - subscriber.seconds
        if sender and abs(own_start - (its_at - sender.seconds)) <= SAME_START_SECONDS:
            return Link(name, upstream, sender.name, subscriber.slot, sample.system_id, subscriber.subscription)
        has_another_end = max(sender.seconds if sender else 0, subscriber.seconds or 0) > LASTING_SECONDS
        if subscriber.slot in its.logical_slots and not has_another_end:
            possible[upstream] = sender.name if sender else subscriber.bare_name
    if len(possible) != 1:
        return None
    ((upstream, called),) = possible.items()
    return Link(name, upstream, called, subscriber.slot, sample.system_id, subscriber.subscription, is_proved=False)
