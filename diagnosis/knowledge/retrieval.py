"""Finds the chunks whose metrics match an incident's signals."""

from collections.abc import Sequence

from rank_bm25 import BM25L

from diagnosis.knowledge.chunks import Chunk
from monitor.signals import is_of_an_alert

MAX_LEARNED = 3
"""A manual has dozens of sections on any symptom, and each may bring queries to run."""


class _Index:
    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = tuple(chunks)
        # Plain Okapi scores a signal at zero or less once half the chunks list it, as happens in a small corpus.
        self._index = BM25L([chunk.signals for chunk in chunks]) if chunks else None

    def ranked(self, signals: Sequence[str]) -> list[tuple[Chunk, float]]:
        scores = map(float, self._index.get_scores(list(signals))) if self._index else ()
        best = sorted((pair for pair in zip(self._chunks, scores, strict=True) if pair[1] > 0), key=lambda p: -p[1])
        return [(chunk, score / best[0][1]) for chunk, score in best]


class KnowledgeBase:
    def __init__(self, built_in: Sequence[Chunk], learned: Sequence[Chunk] = ()) -> None:
        """They are ranked separately, so that no document can displace a built-in step."""
        self._built_in, self._learned = _Index(built_in), _Index(learned)

    def retrieve(self, signals: Sequence[str], symptoms: Sequence[str] = ()) -> dict[Chunk, float]:
        """The best first, each with its score as a share of the best score. A learned one must match a symptom."""
        learned = [pair for pair in self._learned.ranked([*signals, *symptoms]) if set(pair[0].signals) & set(symptoms)]
        # A runbook for this exact alert comes first.
        learned.sort(key=lambda pair: not any(map(is_of_an_alert, set(pair[0].signals) & set(symptoms))))
        return dict([*self._built_in.ranked(signals), *learned[:MAX_LEARNED]])
