"""Finds the chunks whose metrics match an incident's signals."""

from collections.abc import Sequence

from rank_bm25 import BM25L

from diagnosis.knowledge.chunks import Chunk


class KnowledgeBase:
    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = tuple(chunks)
        # Plain Okapi scores a signal at zero or less once half the chunks list it, as happens in a small corpus.
        self._index = BM25L([chunk.signals for chunk in chunks])

    def retrieve(self, signals: Sequence[str]) -> dict[Chunk, float]:
        """The best first, each with its score as a share of the best score."""
        scored = zip(self._chunks, map(float, self._index.get_scores(list(signals))), strict=True)
        best = sorted(((chunk, score) for chunk, score in scored if score > 0), key=lambda pair: -pair[1])
        return {chunk: score / best[0][1] for chunk, score in best}
