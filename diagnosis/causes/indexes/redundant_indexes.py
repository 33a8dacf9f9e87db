"""Each write keeps up many indexes that nothing needs."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding, advice
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.index_fixes import dropping
from diagnosis.fixes.measures import ShowsLater, StatementSpeedsUp
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk, Step
from diagnosis.tools.context import table_artifact
from diagnosis.tools.indexes.write_cost import IndexReview, WriteTarget
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign

MIN_NEEDLESS = 3
MIN_LOAD, MIN_ENTRIES_PER_SECOND = 0.05, 20_000

CHUNK = Chunk(
    name="redundant indexes",
    content=(
        "An unused index is untidy. Many of them, on a table whose writes take the server's time, are a cause. "
        "Only an exact duplicate, or a week without a scan on any server, shows that an index is needless."
    ),
    metrics=(Metric.WAL_BYTES, Metric.ROWS_UPDATED, Metric.ROWS_INSERTED),
    steps=(
        *FIND_THE_TIME,
        Step("find_write_target", ArtifactType.QUERY, "Find the table that it writes to.", Sign.WRITES_HEAVILY),
        Step("review_indexes", ArtifactType.TABLE, "See which of its indexes serve nothing.", Sign.WRITES_HEAVILY),
        Step(
            "review_indexes", ArtifactType.TABLE, "See which of its indexes serve nothing.", Metric.UNUSED_INDEX_WRITES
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
        # A statement that is slow at finding its few rows owes nothing to the indexes that it writes.
        costs = [
            c
            for c in writers
            if c and c.statement.command != "DELETE" and c.statement.wal_records >= needless * c.statement.rows
        ]
        costs = [
            c for c in costs if c.statement.per_call.blocks <= 30 * review.count * max(1, c.statement.per_call.rows)
        ]
        load = sum(cost.statement.working_load for cost in costs)
        summary = review.verdict
        if load >= MIN_LOAD or needless * review.writes_per_second >= MIN_ENTRIES_PER_SECOND:
            yield Finding(
                culprit=table,
                database=table.database,
                via=costs[0].subject if costs and review.subject == table else review.subject,
                headline=f"Writes to {name} are slowed by needless indexes",
                summary=f"{summary} Every write has to keep them up. {costs[0].toll if costs else ''}".strip(),
                is_confirmed=True,
                impact=max(load, MIN_LOAD),
                fixes=(_drop(review, database, next(filter(None, [*costs, *writers]), None)),),
                avoid="drop other indexes for a scan count of zero; it may be days old, and misses the standbys.",
                victims=frozenset(cost.subject for cost in costs),
            )
        else:
            yield advice(review.subject, f"{summary} Its writes are too few to suffer.")


def _drop(review: IndexReview, database: str, writer: StatementCost | None) -> Fix:
    table, names = review.table.relation.name, sorted(review.needless)
    cost = "a job that runs less often than weekly may need one." if review.unused else "none; an equal index stays."
    measure = StatementSpeedsUp.of(writer.statement) if writer else ShowsLater(when="in the time that its writes take")
    action = dropping(review.table, names, database, are_needless=True)
    return Fix(action, "approval", f"drop {len(names)} indexes of {table}", cost, "faster writes.", measure)


KIND = CauseKind(
    "redundant_indexes",
    CHUNK,
    (IndexReview,),
    find_redundant_indexes,
    explains=("large_insert", "many_inserts", "small_buffers", "plan_regression", "commit_contention"),
)
