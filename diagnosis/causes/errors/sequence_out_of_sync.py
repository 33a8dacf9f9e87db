"""Inserts fail with duplicate keys because a sequence is behind the values in its table."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.repeated_errors import repeated_errors
from diagnosis.tools.observations import Observations
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, error_signal


@cause(
    knowledge="After an import that brought its own keys, the sequence returns values that the table already has.",
    signals=(error_signal("23505"),),
    steps=(
        Step("group_errors", ArtifactType.METRIC, "Find the sequence behind the duplicate key.", Metric.LOG_ERRORS),
    ),
)
def find_lagging_sequences(observations: Observations) -> Iterator[Finding]:
    for error in repeated_errors(observations):
        if sequence := error.named.lagging_sequence:
            title = f"move {sequence.name} past the table's highest key, with setval"
            yield Finding(
                culprit=sequence,
                database=sequence.database,
                via=error.named.artifact,
                headline=f"Inserts fail because the sequence {sequence.name} is behind its table",
                summary=f"{sequence.name} returns values that the table already has. {error.summary}",
                is_confirmed=True,
                impact=min(10, error.per_second),
                fixes=(by_hand(title, "the values in between are skipped.", "the errors stop at once."),),
                avoid="drop the constraint, or delete the rows that hold those keys.",
            )
