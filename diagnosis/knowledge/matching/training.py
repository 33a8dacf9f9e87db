"""Fine-tunes a Sentence-BERT on pairs of a context and a tool, and tests it on causes that it has not seen."""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from diagnosis.knowledge.embeddings import load_encoder
from diagnosis.knowledge.matching.contexts import text_of
from diagnosis.knowledge.matching.matchers import EmbeddingMatcher, Matcher, WordMatcher
from diagnosis.tools.registry import registered_tools
from monitor.errors import UsageError

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

KS = (1, 3, 5)
FOLDS = 3
BATCH, LEARNING_RATE = 16, 1e-4
SHARPNESS, MIDPOINT = 10, 0.5
"""They turn a cosine into the odds that the tool fits."""


@dataclass(frozen=True)
class Example:
    context: str
    tools: frozenset[str]
    """The tools that led towards the true cause."""
    kinds: frozenset[str]


@dataclass(frozen=True)
class Comparison:
    examples: int
    kinds: int
    recall: dict[str, dict[int, float]]
    """By matcher and k."""

    @property
    def winner(self) -> str:
        return max(self.recall, key=lambda name: sum(self.recall[name].values()))


def fine_tuned(base: str, examples: Sequence[Example], epochs: int) -> "SentenceTransformer":
    """By binary cross-entropy over every pair of a context and a tool."""
    import torch

    torch.manual_seed(0)
    encoder, tools, chance = load_encoder(base), list(registered_tools().values()), random.Random(0)
    optimizer = torch.optim.AdamW(encoder.parameters(), LEARNING_RATE)

    def embedded(texts: list[str]) -> "torch.Tensor":
        return torch.nn.functional.normalize(encoder(encoder.tokenize(texts))["sentence_embedding"])

    encoder.train()
    for _ in range(epochs):
        shuffled = chance.sample(list(examples), len(examples))
        for batch in (shuffled[start : start + BATCH] for start in range(0, len(shuffled), BATCH)):
            cosines = embedded([one.context for one in batch]) @ embedded([text_of(tool) for tool in tools]).T
            fits = torch.tensor([[float(tool.name in one.tools) for tool in tools] for one in batch])
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(SHARPNESS * (cosines - MIDPOINT), fits).backward()
            optimizer.step()
    encoder.eval()
    return encoder


def compare(base: str, examples: Sequence[Example], epochs: int, progress: Callable[[str], None]) -> Comparison:
    """Each kind is tested on a model that saw no episode with that kind."""
    kinds = sorted({kind for example in examples for kind in example.kinds})
    if len(kinds) < FOLDS:
        raise UsageError(f"The episodes have only {len(kinds)} kinds of cause: replay at least {FOLDS}.")
    tools = list(registered_tools().values())
    untrained: dict[str, Matcher] = {"bm25": WordMatcher(), "base": EmbeddingMatcher(load_encoder(base))}
    found = {name: dict.fromkeys(KS, 0.0) for name in (*untrained, "tuned")}
    for fold in range(FOLDS):
        left_out = set(kinds[fold::FOLDS])
        progress(f"Training without {', '.join(sorted(left_out))}.")
        tuned = EmbeddingMatcher(fine_tuned(base, [one for one in examples if not one.kinds & left_out], epochs))
        for example in (one for one in examples if min(one.kinds) in left_out):
            for name, matcher in {**untrained, "tuned": tuned}.items():
                ranked = [tool.name for tool in matcher.ranked(example.context, tools)]
                for k in KS:
                    found[name][k] += len(example.tools & set(ranked[:k])) / len(example.tools) / len(examples)
    return Comparison(len(examples), len(kinds), found)


def install(winner: str, base: str, examples: Sequence[Example], epochs: int, folder: Path) -> None:
    """The old matcher is kept until the new one is completely written."""
    draft = folder.with_name(f"{folder.name}.draft")
    if winner != "bm25":
        (fine_tuned(base, examples, epochs) if winner == "tuned" else load_encoder(base)).save(str(draft))
    shutil.rmtree(folder, ignore_errors=True)
    if winner != "bm25":
        draft.rename(folder)
