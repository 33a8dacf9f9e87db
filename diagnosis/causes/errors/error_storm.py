"""The same error comes again and again."""

import re
from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.errors.repeated_errors import RepeatedErrors
from diagnosis.tools.observations import Observations
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

# Errors that are another kind's symptom, where that kind is found.
_SYMPTOMS_OF = {
    "deadlock detected": ("deadlock",),
    "too many (clients|connections)|slots are reserved": ("connection_exhaustion", "blocking_session"),
    "conflict with recovery": ("recovery_conflict",),
    "nextval: reached|(integer|smallint) out of range": ("sequence_exhaustion",),
    "No space left": ("disk_full", "wal_retention", "archive_failure", "server_down"),
    "database system is|terminating connection|connect to the primary": ("server_down", "failover", "replication_lag"),
    "could not serialize": ("row_contention",),
    "lock timeout|could not obtain lock": ("blocking_session", "row_contention", "deadlock", "bad_setting"),
    "statement timeout|due to user request": (
        "blocking_session", "row_contention", "missing_index", "stale_statistics", "plan_regression", "poor_join",
        "bad_setting", "correlated_subquery", "type_mismatch", "unindexed_foreign_key", "invalid_index",
        "external_load", "other",
    ),
}  # fmt: skip
_CURES = {
    "does not exist": "roll back the deploy or the migration that the other does not match",
    "permission denied": "grant the role what it has lost, and no more",
    "no partition of relation": "create the partition that the new rows belong in",
    "authentication failed": "give that client its current password",
    "": "stop the client that sends it, or correct the values that it sends",
}

CHUNK = Chunk(
    name="error storm",
    content="One error that repeats names its object. Errors that are timeouts or refusals point at some other cause.",
    metrics=(),
    steps=tuple(
        Step("group_errors", ArtifactType.METRIC, "Find the error that repeats, and what it names.", metric)
        for metric in (Metric.LOG_ERRORS, Metric.ROLLBACKS)
    ),
)


def find_error_storms(observations: Observations) -> Iterator[Finding]:
    for storm in (storm for failures in observations.all(RepeatedErrors) for storm in failures.errors):
        named, message = storm.named.artifact, storm.entry.message
        cure = next(cure for words, cure in _CURES.items() if words in message)
        yield Finding(
            culprit=named,
            database=named.database,
            via=named,
            headline=f"Statements keep failing on {named.name}",
            summary=storm.summary,
            is_confirmed=named.type is not ArtifactType.LOG,
            impact=min(10, storm.per_second),
            fixes=(by_hand(cure, "a change by the application's owner.", "the errors stop at once."),),
            avoid="drop a constraint or grant everything, only to silence it.",
            effect_of=next((kinds for words, kinds in _SYMPTOMS_OF.items() if re.search(words, message)), ()),
        )


KIND = CauseKind("error_storm", CHUNK, (RepeatedErrors,), find_error_storms)
