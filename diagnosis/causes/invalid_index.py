"""An index was left invalid, so no plan can use it."""

from collections.abc import Iterator
from dataclasses import replace

from diagnosis.findings import CauseKind, Finding, advice, slow_statement
from diagnosis.fixes import Fix, by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.ledger import Ledger
from diagnosis.tools.optimization.indexes import IndexTrials
from diagnosis.tools.storage.indexes import IndexState
from diagnosis.tools.workload.statements import StatementCost
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign

CHUNK = Chunk(
    name="invalid index",
    content="A failed concurrent build leaves an index that is never read. It needs rebuilding, and not a twin.",
    metrics=(Metric.SEQUENTIAL_ROWS,),
    steps=(
        Step("inspect_index", ArtifactType.INDEX, "See why the plan does not use it.", Sign.PASSES_OVER_INDEX),
        Step("inspect_index", ArtifactType.INDEX, "See what it was left as.", Metric.INVALID_INDEXES),
    ),
)


def find_invalid_indexes(ledger: Ledger) -> Iterator[Finding]:
    for state in ledger.all(IndexState):
        if state.invalid is None:
            continue
        index, fix = state.subject, _rebuild(state.subject.name, is_unique=state.invalid.is_unique)
        headline, reason = f"{index.name} is invalid", f"{index.name} was left invalid, so no plan can use it."
        for trials in ledger.all(IndexTrials):
            cost = ledger.about(StatementCost, trials.subject.sibling(ArtifactType.QUERY))
            wanting = [
                t for t in trials.trials if t.design.spares_most_rows and index.name in {i.name for i in t.existing}
            ]
            if cost and cost.spends_time and wanting:
                found = slow_statement(cost, f"{headline}, and queries scan {state.invalid.table}", reason, fix)
                yield replace(found, culprit=index, via=trials.subject, avoid="build a second index like it.")
        if ledger.shows(index, Sign.NAMED):
            yield Finding(index, index.database, index, headline, reason, True, 0, fixes=(fix,))
        yield advice(index, f"{reason} Nothing is slow for want of it: drop it, or {fix.title}.")


def _rebuild(name: str, *, is_unique: bool) -> Fix:
    first = "remove the duplicate keys, if there are any, and then " * is_unique
    cost = "it reads the table twice, blocking neither reads nor writes." + " It fails on a duplicate." * is_unique
    return by_hand(f"{first}rebuild {name}", cost, "plans use it at once.", f"REINDEX INDEX CONCURRENTLY {name}")


KIND = CauseKind(
    "invalid_index",
    CHUNK,
    (IndexState,),
    find_invalid_indexes,
    explains=("missing_index", "plan_regression", "small_buffers", "temp_spill", "poor_join", "correlated_subquery"),
)
