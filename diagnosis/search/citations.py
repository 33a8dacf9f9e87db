"""What the user's own documents say about an incident."""

from collections.abc import Iterable
from dataclasses import dataclass

from diagnosis.exhibits import Exhibit
from diagnosis.knowledge.chunks import Chunk
from diagnosis.tools.data.custom_queries import CustomQuery
from diagnosis.tools.observations import Observations


@dataclass(frozen=True)
class Citation:
    name: str
    source: str
    content: str
    advice: tuple[str, ...]
    results: tuple[Exhibit, ...]
    """Of its queries."""


def citations_of(chunks: Iterable[Chunk], observations: Observations) -> list[Citation]:
    answers = {move.sql: entry.observation for move, entry in observations.entries.items() if move.sql}

    def results(chunk: Chunk) -> Iterable[Exhibit]:
        for step in chunk.steps:
            if step.sql and isinstance(answer := answers.get(step.sql), CustomQuery):
                yield Exhibit(f"{step.sentence.rstrip('.:')}. {answer.count}".rstrip("."), (step.sql, *answer.lines))

    return [Citation(c.name, c.source, c.content, c.advice, tuple(results(c))) for c in chunks if c.source]
