"""Clusters the chunks by their embeddings, and makes one expert for each cluster."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.embeddings import load_encoder
from diagnosis.knowledge.experts.roster import Expert, task_for
from diagnosis.tools.registry import registered_tools

MIN_CHUNKS = 2
FEWEST_EXPERTS, MOST_EXPERTS = 4, 10
RADII = np.arange(0.1, 0.7, 0.01)
STEPS_SHOWN = 4


def cluster_experts(chunks: Sequence[Chunk], encoder: str) -> tuple[Expert, ...]:
    embeddings = load_encoder(encoder).encode([_text_of(chunk) for chunk in chunks], normalize_embeddings=True)
    labels = _labels(np.asarray(embeddings, float))
    clusters = [
        [chunk for chunk, own in zip(chunks, labels, strict=True) if own == label] for label in sorted({*labels})
    ]
    clusters.sort(key=len, reverse=True)
    return tuple(map(_expert_on, clusters, _names_of(clusters)))


def _names_of(clusters: list[list[Chunk]]) -> list[str]:
    """Names each cluster after the category, or else the group, of the tools that are most specific to it."""
    tools = registered_tools()
    used = [Counter(tool for chunk in one for tool in sorted({step.tool for step in chunk.steps})) for one in clusters]
    everywhere, names = sum(used, Counter[str]()), dict[int, str]()
    for part in ("category", "group"):
        claims: dict[tuple[int, str], float] = defaultdict(float)
        for place, counts in enumerate(used):
            for tool, count in counts.items():
                claims[place, getattr(tools[tool], part).replace("_", " ")] += count / everywhere[tool]
        for place, name in sorted(claims, key=lambda claim: -claims[claim]):
            if name not in names.values():
                names.setdefault(place, name)
    return [names.get(place, f"topic {place + 1}") for place in range(len(clusters))]


def _text_of(chunk: Chunk) -> str:
    signals = ", ".join(chunk.signals).replace("_", " ")
    return " ".join([f"{chunk.name}: {signals}.", *(step.sentence for step in chunk.steps), chunk.content])


def _labels(embeddings: np.ndarray) -> list[int]:
    """DBSCAN, at the radius with the best silhouette score. An outlier joins the nearest cluster."""
    from sklearn.cluster import DBSCAN
    from sklearn.metrics import silhouette_score

    options = []
    for radius in RADII:
        labels = DBSCAN(radius, min_samples=MIN_CHUNKS, metric="cosine").fit_predict(embeddings)
        if (count := labels.max() + 1) > 1:
            centres = np.array([embeddings[labels == label].mean(axis=0) for label in range(count)])
            nearest = (embeddings @ (centres / np.linalg.norm(centres, axis=1, keepdims=True)).T).argmax(axis=1)
            labels = np.where(labels < 0, nearest, labels)
            excess = max(0, FEWEST_EXPERTS - count, count - MOST_EXPERTS)
            options.append((-excess, silhouette_score(embeddings, labels, metric="cosine"), labels.tolist()))
    return list(max(options)[2]) if options else [0] * len(embeddings)


def _expert_on(cluster: list[Chunk], name: str) -> Expert:
    steps = [step for chunk in cluster for step in chunk.steps if not step.sql]
    first = next(iter(steps), None)
    example = f'For a {first.applies_to}, {first.tool}, with the reason "{first.sentence}"' if first else ""
    return Expert(
        name=name,
        role=f"You are the {name} expert.",
        task=task_for(cluster),
        steps=tuple(sentence for sentence, _ in Counter(step.sentence for step in steps).most_common(STEPS_SHOWN)),
        knowledge=tuple(chunk.key for chunk in cluster),
        tools=tuple(
            sorted(
                {*(step.tool for step in steps), *(tool.name for tool in registered_tools().values() if tool.takes_sql)}
            )
        ),
        example=example,
    )
