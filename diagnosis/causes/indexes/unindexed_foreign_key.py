"""Each deleted or changed key makes a foreign key check scan the whole referencing table."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.fixes.index_fixes import BLOCKING_BUILD, index_fix
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.indexes.foreign_keys import KeyChecks
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign
from profiler.plans.index_design import IndexDesign

SCANNED_SHARE = 0.3
"""Of the referring table's pages, for each row: with fewer, the checks are not what the statement spends."""

MIN_KEY_SHARE = 0.1
"""Of all the pages that the checks scan. A key with fewer is not worth an index."""


@cause(
    knowledge=(
        "The plan of the DELETE looks fine. The time goes into the foreign key checks on the tables that refer to "
        "its rows."
    ),
    signals=(Metric.SEQUENTIAL_ROWS, Metric.ROWS_DELETED),
    steps=(
        *FIND_THE_TIME,
        Step("check_foreign_keys", ArtifactType.QUERY, "Follow the keys that refer to its table.", Sign.REMOVES_KEYS),
    ),
)
def find_unindexed_keys(observations: Observations) -> Iterator[Finding]:
    for checks in observations.all(KeyChecks):
        cost = observations.about(StatementCost, checks.subject)
        if not cost or Sign.REMOVES_KEYS not in cost.signs or not (database := checks.subject.database):
            continue
        statement, all_pages = cost.statement, sum(key.pages for key in checks.unindexed)
        for key in checks.unindexed:
            is_scanned = statement.blocks >= SCANNED_SHARE * key.pages * statement.rows and (
                statement.rows or not statement.calls
            )
            if is_scanned and key.pages >= MIN_KEY_SHARE * all_pages:
                design = IndexDesign("btree", key.columns, key.columns, len(key.columns), key.columns, 0, 0, False)
                headline = f"Deleting or changing keys of {key.by_way_of[0]} is slow because a foreign key has no index"
                yield replace(
                    slow_statement(cost, headline, key.summary, index_fix(design, key.child, database, "")),
                    culprit=key.constraint,
                    impact=statement.working_load * key.pages / all_pages,
                    avoid=f"drop the constraint. Do not {BLOCKING_BUILD}",
                )
