"""Finds chunks that say the same thing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.words import overlap, terms_of

SAME, DOUBTFUL = 0.9, 0.5
"""The share of words that two chunks have in common."""


@dataclass(frozen=True)
class SimilarPair:
    source: str
    other: str
    is_duplicate: bool
    """A duplicate adds nothing, and is not used. A chunk that is only similar is kept, and listed for the user."""


def find_similar(chunks: Sequence[Chunk]) -> Iterator[SimilarPair]:
    """Pairs each chunk with the most similar earlier one."""
    by_signal: dict[str, list[tuple[Chunk, set[str]]]] = {}
    for chunk in chunks:
        terms = set(terms_of(" ".join([chunk.content, *chunk.advice, *(step.sql or "" for step in chunk.steps)])))
        peers = (peer for signal in chunk.metrics for peer in by_signal.get(signal, ()))
        share, other = max(((overlap(terms, its), one) for one, its in peers), key=lambda p: p[0], default=(0, None))
        is_duplicate = bool(other and share >= SAME and _details(chunk) <= _details(other))
        if other and share >= DOUBTFUL:
            yield SimilarPair(chunk.key, other.key, is_duplicate)
        for signal in () if is_duplicate else chunk.metrics:
            by_signal.setdefault(signal, []).append((chunk, terms))


def _details(chunk: Chunk) -> set[str]:
    """Compared exactly, because one word can change the meaning of a query or of advice."""
    said = (*chunk.metrics, *chunk.advice, *(step.sql or step.tool for step in chunk.steps))
    return {"".join(filter(str.isalnum, one.lower())) for one in said}
