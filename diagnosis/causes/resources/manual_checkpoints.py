"""A client keeps running CHECKPOINT."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.wal import CHECKPOINT_METRICS, Checkpoints
from monitor import units
from monitor.artifacts import ArtifactType


@cause(
    knowledge="Each checkpoint writes out all dirty buffers, and the next change to each page writes it whole to WAL.",
    steps=tuple(
        Step("inspect_checkpoints", ArtifactType.METRIC, "Find what forces the checkpoints.", metric)
        for metric in CHECKPOINT_METRICS
    ),
)
def find_manual_checkpoints(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(Checkpoints, *CHECKPOINT_METRICS):
        if query := found.by_statement:
            title = "stop the job that runs CHECKPOINT"
            yield Finding(
                culprit=query,
                database=query.database,
                via=query,
                headline="A client keeps forcing checkpoints",
                summary=(
                    f"A client runs CHECKPOINT repeatedly: {units.counted(found.forced, 'checkpoint')} started early."
                ),
                is_confirmed=True,
                impact=1,
                fixes=(by_hand(title, "none; the server runs checkpoints on its own schedule.", "less WAL and I/O."),),
                avoid="raise max_wal_size; it does not trigger these checkpoints.",
            )
