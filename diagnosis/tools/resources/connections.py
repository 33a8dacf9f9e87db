"""Who holds the connections, and who keeps opening new ones."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.quotas import MIN_QUOTA, QUOTAS
from monitor.db.connection import APPLICATION_NAME
from monitor.db.dsn import address_of
from monitor.db.reader import Query
from monitor.errors import CannotSee, ServerFull
from monitor.host.server_processes import postmaster_at
from monitor.signals import Metric, Sign
from monitor.workload.process_titles import connections_by_title
from monitor.workload.sessions import ConnectionGroup
from profiler.graph.artifact_graph import Edge

MIN_OPENING_SECONDS = 3
"""A pool opens its connections together. A leak opens them one after another."""


@dataclass(frozen=True)
class Abandoned:
    """Idle connections that were used when they were opened, and never again."""

    connections: int
    opened_over: float
    opening_seconds: int
    """The number of different seconds in which one was opened."""


_ABANDONED_QUERY = Query("abandoned_connections", Abandoned)


@dataclass(frozen=True)
class ConnectionUse(Observation):
    limit: str
    """Whose it is, and its size where that is known."""
    used: int
    client: Artifact | None
    """The one that holds the most."""
    groups: tuple[ConnectionGroup, ...]
    """That client's."""
    role_limit: int = -1
    """Of that client's role."""
    is_role_shared: bool = True
    in_use: int = 0
    """How many of its sessions ran something in the window."""
    abandoned: Abandoned | None = None
    """Where most of them are."""

    def held(self, state: str = "") -> int:
        return sum(group.count for group in self.groups if (group.state or "").startswith(state))

    @property
    def summary(self) -> str:
        if self.client is None:
            return "No client holds a connection."
        states = Counter[str]()
        for group in self.groups:
            states[group.state or "hidden"] += group.count
        doing = ", ".join(f"{count} {state}" for state, count in states.most_common())
        origin = f"role {self.groups[0].role}, database {self.groups[0].database}, from {self.groups[0].address}"
        share = f"{self.held()} of the {self.used} connections in use that count against {self.limit}"
        text = f"{self.client.name} ({origin}) holds {share}: {doing}."
        if left := self.abandoned:
            opened = f"were opened one after another over {units.duration(left.opened_over)}"
            text += f" {left.connections} of them {opened}, were used at once, and have not been used again."
        return text

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.HOLDS_CONNECTIONS: self.client})


@tool(ArtifactType.METRIC)
def count_connections(context: ToolContext, metric: Artifact) -> ConnectionUse:
    """Finds the client that holds the most connections of the server, or of the role or database that is fullest."""
    limit, groups = _fullest(context, metric)
    by_client = Counter[str]()
    for group in groups:
        by_client[group.client] += group.count * (group.client != APPLICATION_NAME)
    client = next((Artifact(ArtifactType.CLIENT, name) for name, count in by_client.most_common(1) if count), None)
    own = tuple(group for group in groups if client and group.client == client.name)
    found = ConnectionUse(metric, limit, sum(group.count for group in groups), client, own)
    if own and context.window.samples:
        found = _with_its_role(context, found)
    context.saw(metric)
    if client:
        context.link(metric, Edge.HOLDS_BACK, client)
        context.saw(client, found.summary)
    return found


def _with_its_role(context: ToolContext, found: ConnectionUse) -> ConnectionUse:
    window, client, role = context.window, found.groups[0].client, found.groups[0].role
    quotas = [quota for _, recorded in window.recorded(QUOTAS)[-1:] for quota in recorded]
    everybody = window.samples[-1][1].connections
    at_work = {
        session.pid
        for _, sample in window.samples
        for session in sample.sessions
        if session.client == client and (session.is_active or session.state_seconds <= sample.seconds)
    }
    return replace(
        found,
        role_limit=next((quota.allowed for quota in quotas if (quota.scope, quota.name) == ("role", role)), -1),
        is_role_shared=any((group.role == role) != (group.client == client) for group in everybody),
        in_use=len(at_work),
        abandoned=_abandoned(context, found),
    )


def _abandoned(context: ToolContext, found: ConnectionUse) -> Abandoned | None:
    with suppress(CannotSee), context.server(None) as reader:
        (left,) = reader.rows(_ABANDONED_QUERY, role=found.groups[0].role, client=found.groups[0].client)
        if 2 * left.connections > found.held() and left.opening_seconds >= MIN_OPENING_SECONDS:
            return left
    return None


def _fullest(context: ToolContext, metric: Artifact) -> tuple[str, Sequence[ConnectionGroup]]:
    samples = [sample.connections for _, sample in context.window.samples]
    if metric.name == Metric.SERVER_UP:
        if not isinstance(context.outage, ServerFull):
            return "", ()
        if (postmaster := postmaster_at(address_of(context.target.config.dsn))) is None:
            raise CannotSee("the server is full, and its processes are not on this host")
        return "max_connections", connections_by_title(postmaster)
    limit = f"max_connections = {context.setting('max_connections')}"
    quotas = [quota for _, found in context.window.recorded(QUOTAS) for quota in found if quota.allowed >= MIN_QUOTA]
    if metric.name == Metric.QUOTA_USED and quotas:
        quota = max(quotas, key=lambda quota: quota.used / quota.allowed)
        limit = f"the limit of {quota.allowed} for {quota.scope} {quota.name}"
        samples = [tuple(group for group in groups if getattr(group, quota.scope) == quota.name) for groups in samples]
    return limit, max(reversed(samples), key=lambda groups: sum(group.count for group in groups), default=())
