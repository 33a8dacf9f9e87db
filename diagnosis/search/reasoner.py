"""The questions that the search asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from diagnosis.fixes.actions.settings import SizeRange
from diagnosis.knowledge.chunks import Chunk
from diagnosis.knowledge.experts.roster import Expert
from diagnosis.search.root_causes import Cause
from diagnosis.search.tree import Node
from diagnosis.tools.observations import Move, Observations
from monitor.artifacts import Artifact, ArtifactType


@dataclass(frozen=True)
class Situation:
    observations: Observations
    root: Node
    causes: Sequence[Cause]
    """What the experts have published so far."""
    summaries: Mapping[str, str]
    """Each expert's running summary, by its name."""
    expert: Expert | None = None
    """Who is asked. None for the panel as a whole."""
    knowledge: Sequence[Chunk] = ()


@dataclass(frozen=True)
class Candidate:
    move: Move
    parent: Node
    weight: float
    """How much of the symptom can lie with the artifact."""
    fit: float = 0
    """The relevance of the best chunk that has this move as a step."""
    step: str = ""
    source: str | None = None

    @property
    def promise(self) -> float:
        return self.weight * (1 + self.fit) / 2

    @property
    def needs_sql(self) -> bool:
        """It has no query of its own, so it is a move only with one that a model writes."""
        return self.move.tool.takes_sql and self.move.artifact.type is ArtifactType.DATABASE and not self.move.sql


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    promise: float
    reason: str
    sql: str | None = None


@dataclass(frozen=True)
class Reflection:
    is_useful: bool
    text: str
    summary: str
    """Of all that the expert has seen, this move included."""
    choices: Sequence[Choice] = ()


@dataclass(frozen=True)
class Critique:
    text: str
    choices: Sequence[Choice] = ()
    """The calls that would settle it."""


@dataclass(frozen=True)
class Suspect:
    artifact: Artifact
    summary: str


@dataclass(frozen=True)
class Review:
    suspects: tuple[Suspect, ...] = ()
    """Causes outside the catalogue."""
    next_check: str | None = None


class Reasoner(Protocol):
    """A question may raise ModelFailed."""

    name: str
    is_remote: bool
    """Its answers are worth waiting for side by side."""

    def route(self, situation: Situation, idle: Mapping[Expert, Sequence[Candidate]]) -> list[Expert]:
        """Which experts to select. Each comes with its moves on the artifacts that no cause has explained."""

    def next_moves(self, situation: Situation, candidates: Sequence[Candidate]) -> list[Choice]: ...

    def reflect(self, situation: Situation, node: Node, candidates: Sequence[Candidate]) -> Reflection:
        """With the moves to make from there, so that a step costs a model one request."""

    def vote(self, situation: Situation, leaves: Sequence[Node]) -> list[Node]:
        """One leaf for each judge."""

    def cross_review(self, situation: Situation, causes: Sequence[Cause], candidates: Sequence[Candidate]) -> Critique:
        """Of other experts' causes."""

    def review(self, situation: Situation) -> Review: ...

    def propose_values(self, situation: Situation, cause: Cause, setting: str, sizes: SizeRange) -> list[int]:
        """In megabytes, the most promising first."""
