"""A slot keeps WAL well past the server's own budget."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding, advice
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.standbys import ReplicationProgress
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

OVER_BUDGET = 1.5

CHUNK = Chunk(
    name="WAL retention",
    content="A slot keeps all WAL that its consumer has not confirmed, whether or not that consumer is connected.",
    metrics=(Metric.SLOT_RETAINED, Metric.DISK_USED),
    steps=(Step("inspect_follower", ArtifactType.SLOT, "See whether it moves.", Metric.SLOT_OVER_BUDGET),),
)


def find_slots(observations: Observations) -> Iterator[Finding]:
    followers = observations.all(ReplicationProgress)
    for found in (found for found in followers if found.subject.type is ArtifactType.SLOT):
        slot, ratio = found.follower, found.follower.behind_bytes / found.budget_bytes
        if ratio <= OVER_BUDGET:
            yield advice(found.subject, found.summary)
            continue
        title = (
            f"{'restart' if slot.pid else 'start'} the consumer of {slot.name}, or ask its owner whether it is retired"
        )
        yield Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=f"The slot {slot.name} keeps {units.size(slot.behind_bytes)} of WAL",
            summary=found.summary,
            is_confirmed=True,
            impact=min(10, ratio),
            fixes=(
                by_hand(
                    title,
                    "none. max_slot_wal_keep_size would cap it, at the price of the slot.",
                    "the WAL goes at the checkpoint after it has caught up.",
                ),
            ),
            avoid="drop the slot unasked, or delete WAL files; its consumer would have to be built anew.",
            victims=frozenset(other.subject for other in followers if slot.pid and other.follower.pid == slot.pid),
        )


KIND = CauseKind("wal_retention", CHUNK, (ReplicationProgress,), find_slots, explains=("replication_lag",))
