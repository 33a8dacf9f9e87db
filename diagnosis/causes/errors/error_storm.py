"""The same error occurs again and again."""

import re
from collections.abc import Iterator

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.repeated_errors import repeated_errors, usual_error_rate
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.cut_off import is_wal_receivers
from monitor.artifacts import ArtifactType
from monitor.signals import Metric
from profiler.failures.known_errors import in_general, is_known
from profiler.graph.recurring_errors import is_shortage

# Errors that often have a deeper cause. The precedence table says which.
_VARIANTS = {
    "authentication failed|pg_hba.conf|not permitted to log in": "login",
    "deadlock detected": "deadlock_detected",
    "too many (clients|connections)|slots are reserved": "too_many_connections",
    "conflict with recovery": "conflict_with_recovery",
    "nextval: reached|(integer|smallint) out of range": "out_of_range",
    "No space left": "no_space",
    "database system is|terminating connection": "unavailable",
    "could not serialize": "serialization_failure",
    "lock timeout|could not obtain lock": "lock_timeout",
    "statement timeout|due to user request": "statement_timeout",
}
_AVOID = "drop a constraint or grant all privileges just to stop the errors."
_AVOID_IN_SESSIONS = "restart PostgreSQL; the errors would come back."


@cause(
    knowledge=(
        "An error that repeats usually names its object. Timeouts and refused connections point to some other cause."
    ),
    steps=tuple(
        Step("group_errors", ArtifactType.METRIC, "Find the error that repeats, and what it names.", metric)
        for metric in (Metric.LOG_ERRORS, Metric.ROLLBACKS)
    ),
)
def find_error_storms(observations: Observations) -> Iterator[Finding]:
    errors = repeated_errors(observations)
    total = sum(error.per_second for error in errors)
    if any(error.is_steady for error in errors):  # The total says little of the share of a rare one.
        total = max(total, usual_error_rate(observations.window))
    for error in errors:
        named, message = error.named.artifact, error.entry.message
        if is_wal_receivers(error.entry):
            yield advice(named, f"{error.summary} It is the WAL receiver's, and no client's.")
            continue
        explanation = error.explanation or in_general(error.entry)
        name = "what one query reads" if explanation.culprit and named.type is ArtifactType.QUERY else named.name
        name = f"the pool {name}" if named.type is ArtifactType.POOL else name
        variant = next((name for words, name in _VARIANTS.items() if re.search(words, message)), "")
        is_placed = named.type is not ArtifactType.LOG and not variant.endswith("_timeout")
        # Of any other error, it is only known that it occurs.
        is_placed &= is_known(error.entry) or bool(variant)
        is_placed &= not explanation.is_guess
        yield Finding(
            culprit=named,
            database=named.database,
            via=named,
            headline=f"Statements keep failing {'because of' if explanation.culprit else 'on'} {name}",
            summary=error.summary,
            is_confirmed=is_placed and (error.is_steady or is_shortage(error.entry)),
            impact=min(10, error.per_second),
            explains=sum(one.per_second for one in errors if one.named.artifact == named) / total if total else None,
            chain=explanation.chain,
            fixes=tuple(by_hand(one.title, one.cost, "the errors stop.", *one.sql) for one in explanation.remedies),
            avoid=_AVOID_IN_SESSIONS if explanation.session_state else _AVOID,
            variant=variant,
        )
