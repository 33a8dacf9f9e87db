"""The plan is right, and an index costs far more to search or to keep up than its rows account for."""

from collections.abc import Iterator
from dataclasses import replace

from psycopg import sql

from diagnosis.causes.findings import CauseKind, Finding, Specificity
from diagnosis.causes.findings.statements import slow_statement
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import FIND_THE_TIME, Chunk, Step
from diagnosis.tools.indexes.reads import IndexReads
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.costs import StatementCost
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, Sign

CHUNK = Chunk(
    name="heavy index",
    content="Vacuum does not shrink an index, and each search of a GIN index reads the whole of its pending list.",
    metrics=(Metric.BLOCKS_READ,),
    steps=(
        *FIND_THE_TIME,
        Step("weigh_indexes", ArtifactType.PLAN, "Compare its indexes with their rows.", Sign.USES_INDEX),
        Step(
            "weigh_index_upkeep", ArtifactType.QUERY, "See which index makes each row costly.", Sign.INSERTS_WASTEFULLY
        ),
    ),
)


def find_heavy_indexes(observations: Observations) -> Iterator[Finding]:
    for reads in observations.all(IndexReads):
        cost = observations.about(StatementCost, reads.subject.sibling(ArtifactType.QUERY))
        if cost and cost.spends_time and cost.statement.is_wasteful and reads.heavy:
            heavy = reads.heavy[0]
            name, expect = heavy.index.name, "a call reads a few blocks again."
            fix = by_hand(
                f"rebuild {name}",
                "it reads the table twice, blocking neither reads nor writes.",
                expect,
                f"REINDEX INDEX CONCURRENTLY {name}",
            )
            if heavy.method == "gin":
                merge = f"SELECT gin_clean_pending_list({sql.Literal(name).as_string()})"
                fix = by_hand(
                    f"merge the pending list of {name}, and keep gin_pending_list_limit small",
                    "a burst of writes.",
                    expect,
                    merge,
                )
            elif heavy.method == "hash":
                fix = by_hand(
                    f"replace {name} with a B-tree index, built concurrently",
                    "it reads the table twice, blocking neither reads nor writes.",
                    expect,
                )
            found = slow_statement(
                cost, f"The index {name} makes a statement slow", heavy.summary, fix, via=reads.subject
            )
            yield replace(
                found,
                culprit=heavy.index,
                specificity=Specificity.CIRCUMSTANTIAL,
                avoid="drop it before you know what reads it.",
            )


KIND = CauseKind(
    "other", CHUNK, (StatementCost, IndexReads), find_heavy_indexes, explains=("plan_regression", "type_mismatch")
)
