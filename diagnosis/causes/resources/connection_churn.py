"""A client opens a new connection for each request."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from diagnosis.causes.findings import Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.context import ToolContext
from diagnosis.tools.observations import Observations
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Metric, Sign, Signal
from profiler.graph.artifact_graph import Edge

YOUNG_SECONDS = 1
"""A pooled connection is almost never seen so soon after its login."""


@dataclass(frozen=True)
class ConnectionChurn(Observation):
    per_second: float
    client: Artifact | None

    @property
    def summary(self) -> str:
        whose = f", most of them by {self.client.name}" if self.client else ""
        return f"{units.number(self.per_second)} connections are opened per second{whose}."

    @property
    def signs(self) -> frozenset[Signal]:
        return signs_if({Sign.HOLDS_CONNECTIONS: self.client})


@tool(ArtifactType.METRIC)
def find_reconnecting_client(context: ToolContext, metric: Artifact) -> ConnectionChurn:
    """Finds the client whose sessions have only just connected whenever they are sampled."""
    young = Counter(
        session.client
        for at, sample in context.window.samples
        for session in sample.sessions
        if session.is_client and not session.is_own and at - (session.started_at or 0) <= YOUNG_SECONDS
    )
    client = next((Artifact(ArtifactType.CLIENT, name) for name, count in young.most_common(1) if count > 1), None)
    churn = ConnectionChurn(metric, context.window.peak(Metric.NEW_SESSIONS), client)
    context.saw(metric)
    if client:
        context.link(metric, Edge.RUNS, client)
        context.saw(client, churn.summary)
    return churn


@cause(
    knowledge="A new connection costs a process and a login, which is far more than a short query costs.",
    signals=(Metric.POSTGRES_CPU,),
    steps=(Step("find_reconnecting_client", ArtifactType.METRIC, "Find who keeps connecting.", Metric.NEW_SESSIONS),),
)
def find_connection_churn(observations: Observations) -> Iterator[Finding]:
    for churn in observations.all(ConnectionChurn, Metric.NEW_SESSIONS):
        if client := churn.client:
            title = f"give {client.name} a connection pool"
            yield Finding(
                culprit=client,
                database=None,
                via=client,
                headline=f"{client.name} opens a new connection for each request",
                summary=churn.summary,
                is_confirmed=True,
                impact=0.5,
                fixes=(by_hand(title, "a change in the application.", "requests no longer wait for a login."),),
                avoid="raise max_connections; few of these connections are open at once.",
            )
