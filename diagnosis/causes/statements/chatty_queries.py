"""A client sends one statement for each row of another: N+1."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import QueryLoop
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

CHUNK = Chunk(
    name="chatty queries",
    content="Each call is fast, so nothing looks slow. The calls keep pace with the rows of another statement.",
    metrics=(Metric.STATEMENTS, Metric.COMMITS),
    steps=(Step("find_loop", ArtifactType.QUERY, "Find the statement whose rows drive it.", Metric.LOOPED_CALLS),),
)


def find_loops(observations: Observations) -> Iterator[Finding]:
    for loop in observations.all(QueryLoop):
        if loop.statement:
            title = "send it once for the whole list, with = ANY($1) or a join"
            fix = by_hand(title, "a change in the application.", f"one round trip in place of {loop.length:,.0f}.")
            yield Finding(
                culprit=loop.subject,
                database=loop.subject.database,
                via=loop.subject,
                headline="A client sends a statement once for each row",
                summary=f"A fast statement is made costly by its number. {loop.summary}",
                is_confirmed=True,
                impact=max(loop.statement.load, loop.statement.sessions),
                fixes=(fix,),
                avoid="add an index; each call is already fast.",
            )


KIND = CauseKind("chatty_queries", CHUNK, (QueryLoop,), find_loops, explains=("commit_contention", "small_buffers"))
