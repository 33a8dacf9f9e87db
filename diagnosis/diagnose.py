"""Puts the search together for one incident."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from diagnosis.config import LlmConfig, SearchConfig
from diagnosis.findings import cause_kinds
from diagnosis.knowledge.chunks import TRIAGE
from diagnosis.knowledge.retrieval import KnowledgeBase
from diagnosis.ledger import Ledger
from diagnosis.reasoners.offline import OfflineReasoner
from diagnosis.reasoners.protocol import Reasoner
from diagnosis.search.engine import Diagnosis, Expertise, TreeSearch
from diagnosis.tools.probe import Scene
from diagnosis.tools.registry import registered_tools
from monitor.artifacts import Artifact


@cache
def built_in_expertise() -> Expertise:
    kinds = cause_kinds()
    return Expertise(kinds, KnowledgeBase([TRIAGE, *(kind.chunk for kind in kinds)]), list(registered_tools().values()))


def diagnose(
    scene: Scene, budget: SearchConfig, llm: LlmConfig | None = None, rejected: Collection[tuple[str, Artifact]] = ()
) -> Diagnosis:
    reasoners: list[Reasoner] = [OfflineReasoner()]
    if llm:
        from diagnosis.reasoners.llm import LlmReasoner  # openai takes most of a second to import.

        reasoners.insert(0, LlmReasoner(llm))
    diagnosis = TreeSearch(Ledger(scene), built_in_expertise(), reasoners, budget, rejected).run()
    return replace(diagnosis, tokens=sum(reasoner.tokens for reasoner in reasoners))
