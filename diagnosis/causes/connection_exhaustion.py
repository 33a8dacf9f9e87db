"""One client holds most of the connections, and they are running out."""

from collections.abc import Iterator

from diagnosis.findings import CauseKind, Finding
from diagnosis.fixes import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.ledger import Ledger
from diagnosis.tools.activity.connections import Connections
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, error_signal

LARGE_SHARE = 1 / 3
_LIMITS = (Metric.CONNECTIONS_USED, Metric.QUOTA_USED, Metric.SERVER_UP)
# These make a well-behaved pool grow: its sessions are then all at work or waiting.
_PILE_UPS = (
    "blocking_session",
    "row_contention",
    "missing_index",
    "stale_statistics",
    "plan_regression",
    "many_inserts",
    "commit_contention",
    "many_deletes",
    "large_insert",
    "other",
)

CHUNK = Chunk(
    name="connection exhaustion",
    content="Idle connections are a leak or an oversized pool. Busy ones have piled up behind some other cause.",
    metrics=(Metric.CONNECTIONS, error_signal("53300")),
    steps=tuple(Step("count_connections", ArtifactType.METRIC, "Find who holds them.", metric) for metric in _LIMITS),
)


def find_hoarders(ledger: Ledger) -> Iterator[Finding]:
    for found in ledger.all(Connections):
        if (client := found.client) and found.subject.name in _LIMITS:
            is_busy = found.held("active") >= found.held() / 3
            title = f"restart {client.name} or shrink its pool, and give its role a CONNECTION LIMIT that leaves room"
            yield Finding(
                culprit=client,
                database=None,
                via=client,
                headline=f"{client.name} is using up the connections",
                summary=found.summary,
                is_confirmed=found.held() >= LARGE_SHARE * found.used,
                impact=10,
                fixes=(by_hand(title, "its open transactions are lost.", "other clients can connect again."),),
                avoid="raise max_connections; it needs a restart, and a leak fills any number.",
                effect_of=_PILE_UPS if is_busy else ("many_inserts", "commit_contention", "many_deletes"),
            )


KIND = CauseKind("connection_exhaustion", CHUNK, (Connections,), find_hoarders)
