"""The artifacts around a symptom, and the typed edges between them."""

from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum

from monitor.artifacts import Artifact
from monitor.signals import Signal
from profiler import graph_library as nx


class Edge(StrEnum):
    READS = "reads"
    DERIVES_FROM = "derives from"
    INDEXES = "indexes"
    CONSTRAINS = "constrains"
    FIRES = "fires"
    BLOCKS = "blocks"
    RUNS = "runs"
    HOLDS_BACK = "holds back"
    GOVERNS = "governs"
    MENTIONS = "mentions"


class ArtifactGraph:
    """Arrows lead outward from the symptom. An edge's type reads either way: a waiter leads to what `blocks` it."""

    def __init__(self) -> None:
        self._graph: nx.DiGraph[Artifact] = nx.DiGraph()
        self.symptoms: list[Artifact] = []

    def __iter__(self) -> Iterator[Artifact]:
        return iter(self._graph)

    def __contains__(self, artifact: Artifact) -> bool:
        return artifact in self._graph

    def add_symptom(self, symptom: Artifact) -> None:
        if symptom not in self.symptoms:
            self.symptoms.append(symptom)
            self._graph.add_node(symptom, weight=1.0, signs=set())

    def add(self, artifact: Artifact) -> None:
        if artifact not in self._graph:
            self._graph.add_node(artifact, weight=0.0, signs=set())

    def link(self, known: Artifact, edge: Edge, found: Artifact, share: float = 1.0, *, distance: float = 1.0) -> None:
        """`share` is how much of what is wrong with `known` may lie with `found`. Paths prefer a short `distance`."""
        self.add(known)
        self.add(found)
        self._graph.nodes[found]["weight"] = max(self.weight(found), self.weight(known) * share)
        shortest = min(distance, self._graph.edges.get((known, found), {}).get("distance", distance))
        self._graph.add_edge(known, found, type=edge, distance=shortest)

    def mark(self, artifact: Artifact, signs: Iterable[Signal]) -> None:
        self._graph.nodes[artifact]["signs"].update(signs)

    def weight(self, artifact: Artifact) -> float:
        """From 0 to 1: how much of the symptom can lie with it."""
        return float(self._graph.nodes[artifact]["weight"])

    def signs(self, artifact: Artifact) -> frozenset[Signal]:
        return frozenset(self._graph.nodes.get(artifact, {}).get("signs", ()))

    def all_signs(self) -> list[Signal]:
        return sorted({sign for artifact in self._graph for sign in self.signs(artifact)})

    def leads(self, artifact: Artifact) -> list[Artifact]:
        return list(self._graph.successors(artifact))

    def edge(self, known: Artifact, found: Artifact) -> Edge:
        return Edge(self._graph.edges[known, found]["type"])

    def evidence_path(self, via: Artifact, culprit: Artifact, inspected: Collection[Artifact]) -> list[Artifact] | None:
        """From a symptom through `via` to the culprit, over inspected artifacts alone."""
        walkable = self._graph.subgraph([*self.symptoms, *inspected])
        if not self.symptoms or via not in inspected or culprit not in inspected:
            return None
        try:
            _, to_via = nx.multi_source_dijkstra(walkable, self.symptoms, via, weight="distance")
            return [*to_via, *nx.shortest_path(walkable, via, culprit, weight="distance")[1:]]
        except (nx.NetworkXNoPath, nx.NodeNotFound):
            return None
