"""A client connects anew for each piece of work, or keeps asking for checkpoints."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.wal import Checkpoints
from diagnosis.tools.resources.connections import ConnectionChurn
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

CHUNK = Chunk(
    name="restless client",
    content="A new connection costs a process and a login, which is far more than a short statement does.",
    metrics=(Metric.POSTGRES_CPU,),
    steps=(Step("find_reconnecting_client", ArtifactType.METRIC, "Find who keeps connecting.", Metric.NEW_SESSIONS),),
)


def find_restless_clients(observations: Observations) -> Iterator[Finding]:
    for churn in observations.all(ConnectionChurn):
        if (client := churn.client) and churn.subject.name == Metric.NEW_SESSIONS:
            fix = by_hand(
                f"give {client.name} a connection pool", "a change in the application.", "no logins to pay for."
            )
            headline = f"{client.name} connects anew for each piece of work"
            yield Finding(
                client,
                None,
                client,
                headline,
                churn.summary,
                True,
                0.5,
                fixes=(fix,),
                effect_of=("error_storm", "connection_exhaustion"),
            )
    for found in observations.all(Checkpoints):
        if query := found.by_statement:
            fix = by_hand(
                "stop the job that sends CHECKPOINT", "none; the server has its own schedule.", "less WAL and I/O."
            )
            summary = (
                f"A client sends CHECKPOINT again and again: {units.counted(found.forced, 'checkpoint')} began early."
            )
            yield Finding(query, query.database, query, "A client forces checkpoints", summary, True, 1, fixes=(fix,))


KIND = CauseKind("other", CHUNK, (), find_restless_clients)
