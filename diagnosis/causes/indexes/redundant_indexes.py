"""Each write to a table updates many duplicate or unused indexes."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.index_fixes import dropping
from diagnosis.fixes.measures import ShowsLater, StatementSpeedsUp
from diagnosis.knowledge.chunks import FIND_THE_TIME, Step
from diagnosis.tools.context import table_artifact
from diagnosis.tools.indexes.write_cost import IndexReview, WriteTarget
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign

MIN_NEEDLESS = 3
"""One or two spare indexes add too little to a write to be its problem."""
MIN_LOAD, MIN_ENTRIES_PER_SECOND = 0.05, 20_000
"""Cores that the writes keep busy, or needless index entries, before `ServerSize.load_scale`. Either is enough."""
MAX_BLOCKS_PER_ENTRY = 30
"""A write that reads more for each index entry is slow at finding its rows, whatever indexes it updates."""


@cause(
    knowledge=(
        "One unused index does little harm. Many are a cause on a table whose writes take the server's time. An "
        "index counts as needless only if it is an exact duplicate, or no server has scanned it for a week."
    ),
    signals=(Metric.WAL_BYTES, Metric.ROWS_UPDATED, Metric.ROWS_INSERTED),
    steps=(
        *FIND_THE_TIME,
        Step("find_write_target", ArtifactType.QUERY, "Find the table that it writes to.", Sign.WRITES_HEAVILY),
        Step("review_indexes", ArtifactType.TABLE, "Find its duplicate and unused indexes.", Sign.WRITES_HEAVILY),
        Step(
            "review_indexes", ArtifactType.TABLE, "Find its duplicate and unused indexes.", Metric.UNUSED_INDEX_WRITES
        ),
    ),
)
def find_redundant_indexes(observations: Observations) -> Iterator[Finding]:
    for review in observations.all(IndexReview):
        name, needless = review.table.relation.name, len(review.needless)
        # An index that cannot be judged counts for neither side.
        is_many = needless >= max(MIN_NEEDLESS, (review.count - review.undecided) / 2)
        if not is_many or not (database := review.subject.database):
            continue
        table = table_artifact(review.table.relation, review.subject.database)
        writers = [
            observations.about(StatementCost, w.subject) for w in observations.all(WriteTarget) if w.table == table
        ]
        costs = [
            c
            for c in writers
            if c and c.statement.command != "DELETE" and c.statement.wal_records >= needless * c.statement.rows
        ]
        costs = [
            c
            for c in costs
            if c.statement.per_call.blocks <= MAX_BLOCKS_PER_ENTRY * review.count * max(1, c.statement.per_call.rows)
        ]
        load = sum(cost.statement.working_load for cost in costs)
        summary = review.verdict
        cost_ratio = max(load / MIN_LOAD, needless * review.writes_per_second / MIN_ENTRIES_PER_SECOND)
        symptoms = {(symptom.metric, symptom.subject) for symptom in observations.description.symptoms}
        if cost_ratio >= observations.size.load_scale or (Metric.UNUSED_INDEX_WRITES, review.subject) in symptoms:
            yield Finding(
                culprit=table,
                database=table.database,
                via=costs[0].subject if costs and review.subject == table else review.subject,
                headline=f"Writes to {name} are slowed by duplicate or unused indexes",
                summary=f"{summary} Each index slows down writes. {costs[0].time_used if costs else ''}".strip(),
                is_confirmed=True,
                impact=max(load, MIN_LOAD),
                fixes=(_drop(review, database, next(filter(None, [*costs, *writers]), None)),),
                avoid=(
                    "drop other indexes because their scan count is zero; the count may cover only days, and leaves "
                    "out standbys."
                ),
                victims=frozenset(cost.subject for cost in costs),
            )
        else:
            yield advice(review.subject, f"{summary} The table has too few writes for that to matter.")


def _drop(review: IndexReview, database: str, writer: StatementCost | None) -> Fix:
    table, names = review.table.relation.name, sorted(review.needless)
    cost = "a job that runs less than weekly may need one." if review.unused else "none; one copy of each is kept."
    measure = StatementSpeedsUp.of(writer.statement) if writer else ShowsLater(when="in the time that its writes take")
    action = dropping(review.table, names, database, are_needless=True)
    return Fix(action, "approval", f"drop {len(names)} indexes of {table}", cost, "faster writes.", measure)
