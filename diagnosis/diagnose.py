"""Puts the search together for one incident."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from diagnosis.agent.reasoner import LlmReasoner
from diagnosis.causes.findings import cause_kinds
from diagnosis.config import LlmConfig, SearchConfig
from diagnosis.knowledge.chunks import TRIAGE, Chunk
from diagnosis.knowledge.experts.roster import Expert, assign_chunks, generalist, shipped_roster
from diagnosis.knowledge.matching.matchers import Matcher
from diagnosis.knowledge.retrieval import KnowledgeBase
from diagnosis.model_api.calls import CallLog
from diagnosis.model_api.endpoint import Endpoint, ModelFailed
from diagnosis.search.conclusion import Diagnosis, conclude
from diagnosis.search.offline_reasoner import OfflineReasoner
from diagnosis.search.panel import Panel
from diagnosis.search.reasoner import Reasoner
from diagnosis.search.state import SearchState
from diagnosis.tools.inputs import DiagnosisInputs
from diagnosis.tools.observations import Observations
from monitor.artifacts import Artifact


def built_in_chunks() -> list[Chunk]:
    return [TRIAGE, *(kind.chunk for kind in cause_kinds())]


@dataclass(frozen=True)
class Expertise:
    """All that is known, and who knows it."""

    learned: Sequence[Chunk] = ()
    roster: Sequence[Expert] = ()
    gap: str | None = None
    """Why it is only what is built in."""

    @cached_property
    def knowledge(self) -> KnowledgeBase:
        return KnowledgeBase(built_in_chunks(), self.learned)

    @cached_property
    def experts(self) -> list[Expert]:
        topics = {kind.chunk.key: kind.topic for kind in cause_kinds()}
        return assign_chunks(self.roster or shipped_roster(), [*built_in_chunks(), *self.learned], topics)


@dataclass(frozen=True)
class Diagnoser:
    inputs: DiagnosisInputs
    expertise: Expertise
    budget: SearchConfig
    rejected: Collection[tuple[str, Artifact]] = ()

    def offline(self) -> Diagnosis:
        floor = threading.Lock()
        state, panel = self._convene(Observations(self.inputs), [self._offline_reasoner()], floor)
        with floor:
            panel.deliberate()
            return conclude(state, panel)

    def with_model(self, llm: LlmConfig, calls: CallLog, matcher: Matcher, earlier: Diagnosis | None) -> Diagnosis:
        """The model leads a search of its own. The offline reasoner then goes over it, so that nothing is lost."""
        floor, is_alone = threading.Lock(), "offline" in self.budget.without
        model = LlmReasoner(Endpoint(llm, calls, floor), matcher)
        reasoners: list[Reasoner] = [model] if is_alone else [model, self._offline_reasoner()]
        state, panel = self._convene(
            Observations(self.inputs, earlier.observations if earlier else None), reasoners, floor
        )
        with floor:
            if is_alone:
                return self._alone(state, panel)
            panel.deliberate()
            all_reasoners, state.reasoners = state.reasoners, reasoners[1:]
            panel.reconsider()
            state.reasoners = all_reasoners
            return conclude(state, panel)

    def _alone(self, state: SearchState, panel: Panel) -> Diagnosis:
        """What the model's calls had established before it failed still stands."""
        try:
            panel.deliberate()
            return conclude(state, panel)
        except ModelFailed as failure:
            state.reasoners = [self._offline_reasoner()]
            return replace(conclude(state, panel), notes=[f"{failure} The search ended there."])

    def _offline_reasoner(self) -> OfflineReasoner:
        return OfflineReasoner(has_knowledge="knowledge" not in self.budget.without)

    def _convene(
        self, observations: Observations, reasoners: list[Reasoner], floor: threading.Lock
    ) -> tuple[SearchState, Panel]:
        without, experts = self.budget.without, self.expertise.experts
        knowledge = KnowledgeBase([]) if "knowledge" in without else self.expertise.knowledge
        state = SearchState(observations, cause_kinds(), knowledge, reasoners, self.budget, self.rejected)
        state.notes += filter(None, [self.expertise.gap])
        return state, Panel(state, [generalist(experts)] if "experts" in without else experts, floor)
