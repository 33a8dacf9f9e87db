"""Inserts fail because the sequence behind a key gives values that are taken."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.errors.repeated_errors import RepeatedErrors
from diagnosis.tools.observations import Observations
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, error_signal

CHUNK = Chunk(
    name="lagging sequence",
    content="After an import with its own keys, the sequence hands out values that the table already has.",
    metrics=(error_signal("23505"),),
    steps=(Step("group_errors", ArtifactType.METRIC, "Follow the key to what feeds it.", Metric.LOG_ERRORS),),
)


def find_lagging_sequences(observations: Observations) -> Iterator[Finding]:
    for storm in (storm for failures in observations.all(RepeatedErrors) for storm in failures.errors):
        if sequence := storm.named.lagging_sequence:
            title = f"move {sequence.name} past the table's highest key, with setval"
            yield Finding(
                culprit=sequence,
                database=sequence.database,
                via=storm.named.artifact,
                headline=f"Inserts fail because {sequence.name} is behind its table",
                summary=f"{sequence.name} gives values that are already taken. {storm.summary}",
                is_confirmed=True,
                impact=min(10, storm.per_second),
                fixes=(by_hand(title, "the values between are skipped.", "the errors stop at once."),),
                avoid="drop the constraint, or delete the rows that hold those keys.",
            )


KIND = CauseKind("other", CHUNK, (RepeatedErrors,), find_lagging_sequences, explains=("error_storm",))
