"""Ranks tools for a context: by shared words, or by the cosine of their embeddings."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from rank_bm25 import BM25Okapi

from diagnosis.extras import has_extra
from diagnosis.knowledge.embeddings import load_encoder
from diagnosis.knowledge.matching.contexts import text_of
from diagnosis.knowledge.words import terms_of
from diagnosis.tools.registry import Tool, registered_tools
from monitor.errors import UsageError

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

log = logging.getLogger(__name__)

FOLDER = "tool-matcher"
"""In the state folder."""


class Matcher(Protocol):
    def ranked(self, context: str, tools: Sequence[Tool]) -> list[Tool]: ...


def _by_score(tools: Sequence[Tool], scores: Sequence[float]) -> list[Tool]:
    by_name = dict(zip(registered_tools(), scores, strict=True))
    return sorted(tools, key=lambda tool: -by_name[tool.name])


class WordMatcher:
    def __init__(self) -> None:
        self._index = BM25Okapi([terms_of(text_of(tool)) for tool in registered_tools().values()])

    def ranked(self, context: str, tools: Sequence[Tool]) -> list[Tool]:
        return _by_score(tools, self._index.get_scores(terms_of(context)))


class EmbeddingMatcher:
    def __init__(self, encoder: "SentenceTransformer") -> None:
        self._encoder = encoder
        self._tools = self._embedded([text_of(tool) for tool in registered_tools().values()])

    def _embedded(self, texts: list[str]) -> np.ndarray:
        return np.asarray(self._encoder.encode(texts, normalize_embeddings=True, show_progress_bar=False))

    def ranked(self, context: str, tools: Sequence[Tool]) -> list[Tool]:
        return _by_score(tools, (self._tools @ self._embedded([context])[0]).tolist())


def best_matcher(state_dir: Path) -> Matcher:
    """The trained matcher in the state folder, or else BM25. Nothing is downloaded during an incident."""
    if (state_dir / FOLDER).is_dir() and has_extra("embeddings"):
        try:
            return EmbeddingMatcher(load_encoder(str(state_dir / FOLDER)))
        except UsageError as failure:
            log.warning("%s Tools are matched with BM25 instead.", failure)
    return WordMatcher()
