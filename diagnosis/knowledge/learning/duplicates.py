"""Finds chunks that say the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.words import overlap, terms_of

SAME, DOUBTFUL = 0.9, 0.5
"""Shares of their words."""


@dataclass(frozen=True)
class Likeness:
    source: str
    other: str
    is_duplicate: bool
    """It adds nothing, and is not used. One that may add something is kept, for the user to judge."""


def find_likenesses(chunks: Sequence[Chunk]) -> Iterator[Likeness]:
    """Each with the earlier one that it is most like."""
    by_signal: dict[str, list[tuple[Chunk, set[str]]]] = {}
    for chunk in chunks:
        terms = set(terms_of(" ".join([chunk.content, *chunk.advice, *(step.sql or "" for step in chunk.steps)])))
        peers = (peer for signal in chunk.metrics for peer in by_signal.get(signal, ()))
        share, other = max(((overlap(terms, its), one) for one, its in peers), key=lambda p: p[0], default=(0, None))
        is_duplicate = bool(other and share >= SAME and _details(chunk) <= _details(other))
        if other and share >= DOUBTFUL:
            yield Likeness(chunk.key, other.key, is_duplicate)
        for signal in () if is_duplicate else chunk.metrics:
            by_signal.setdefault(signal, []).append((chunk, terms))


def _details(chunk: Chunk) -> set[str]:
    """One word of a query or of advice can be all the difference."""
    said = (*chunk.metrics, *chunk.advice, *(step.sql or step.tool for step in chunk.steps))
    return {"".join(filter(str.isalnum, one.lower())) for one in said}
