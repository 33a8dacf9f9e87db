"""Selects the experts that fit, lets them search side by side, and has them review each other's causes."""

import threading
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial

from diagnosis.causes.findings import Specificity
from diagnosis.knowledge.experts.roster import Expert
from diagnosis.model_api.background import in_background
from diagnosis.search.engine import TreeSearch
from diagnosis.search.reasoner import Candidate, Choice
from diagnosis.search.root_causes import Cause, roots_of, unexplained
from diagnosis.search.state import SearchState
from monitor.artifacts import Artifact


@dataclass(frozen=True)
class Remark:
    """One expert's review of the others' causes."""

    expert: str
    about: tuple[str, ...]
    text: str


class Panel:
    def __init__(self, state: SearchState, experts: Sequence[Expert], lock: threading.Lock) -> None:
        """Only the holder of `lock` may touch the state. A model's endpoint releases it while it waits."""
        self._state, self._lock = state, lock
        self._searches = {expert: TreeSearch(state, expert) for expert in experts}
        self._selected: list[TreeSearch] = []
        self._reviewed: set[tuple[object, ...]] = set()
        self._routed: set[tuple[object, ...]] = set()
        self.remarks: list[Remark] = []

    def deliberate(self) -> None:
        state = self._state
        state.takes_last_resorts = False
        while state.has_budget() and state.observations.inputs.graph.symptoms:
            if working := [search for search in self._selected if search.has_work]:
                self._take_turns(working)
            elif not self._select_experts() and not self._cross_review():
                if state.takes_last_resorts:
                    return
                state.takes_last_resorts = True

    def reconsider(self) -> None:
        """For a reasoner that goes over another's tree: what that one pruned or passed over is looked at again."""
        state, summaries = self._state, dict(self._state.summaries)
        by_name = {expert.name: search for expert, search in self._searches.items()}
        state.renew_budget()
        for node in [node for node in state.root.walk() if node.pruned and node.entry]:
            first_view, node.pruned = node.reflection, False
            by_name[node.expert].reflect_on(node)
            node.reflection = first_view if node.pruned else f"{first_view} Overruled. {node.reflection}"
        self.deliberate()
        state.summaries.update(summaries)

    def list_what_is_left(self) -> None:
        """Once the budget is spent: the steps that nobody came to become pending, to name the next check by."""
        for expert, search in self._searches.items():
            backed = (Choice(one, one.promise, one.step) for one in search.candidates() if one.fit > 0)
            self._state.add(backed, expert.name, self._state.reasoners[-1].name)

    def _take_turns(self, working: list[TreeSearch]) -> None:
        def take_turn(search: TreeSearch) -> None:
            with self._lock:
                if self._state.has_budget():
                    search.take_turn()

        self._lock.release()
        try:
            if self._state.reasoners[0].is_remote and len(working) > 1:
                turns = [in_background(partial(take_turn, search)) for search in working]
                wait(turns)
                for turn in turns:
                    turn.result()
            else:
                for search in working:
                    take_turn(search)
        finally:
            self._lock.acquire()

    def _explained(self) -> set[Artifact]:
        causes = (
            c for c in self._state.causes if c.finding.is_confirmed and c.finding.specificity < Specificity.ADVICE
        )
        return {artifact for cause in causes for artifact in (*cause.evidence, *cause.finding.victims)}

    def _select_experts(self) -> bool:
        """More experts are selected only for what the causes so far do not explain."""
        state, explained = self._state, self._explained()
        reasoner = state.reasoners[0]
        idle = {
            expert: [candidate for candidate in search.candidates() if candidate.move.artifact not in explained]
            for expert, search in self._searches.items()
            if search not in self._selected
        }
        is_settled = bool(explained) and not unexplained(state.causes, state.observations)
        occasion = (reasoner.name, len(self._selected), len(explained))
        if not idle or (reasoner.is_remote and (is_settled or occasion in self._routed)):
            return False
        self._routed.add(occasion)
        selected, _ = state.ask(lambda asked: asked.route(state.situation(), idle))
        self._selected += [self._searches[expert] for expert in selected]
        return bool(selected)

    def _cross_review(self) -> bool:
        """An expert reviews if it is at work, or knows a step that nobody has taken on a cause's evidence."""
        state, explained = self._state, self._explained() - set(self._state.victims())
        causes = roots_of(state.causes)
        for expert, search in self._searches.items() if causes else ():
            others = [one for one in causes if state.authors[one.kind, one.finding.culprit] != expert.name]
            candidates = [one for one in search.candidates() if one.move.artifact in explained]
            may_review = search in self._selected or any(one.fit > 0 for one in candidates)
            backed = frozenset(one.move for one in candidates if one.fit > 0)
            occasion = (state.reasoners[0].name, expert.name, _named(others), backed)
            if others and may_review and occasion not in self._reviewed:
                self._reviewed.add(occasion)
                if self._review(search, others, candidates):
                    return True
        return False

    def _review(self, search: TreeSearch, causes: list[Cause], candidates: list[Candidate]) -> bool:
        """Whether it leads to further calls."""
        state = self._state
        critique, reasoner = state.ask(lambda asked: asked.cross_review(search.situation(), causes, candidates))
        if critique.text:
            self.remarks.append(Remark(search.expert.name, _named(causes), critique.text))
        search.take(candidates, critique.choices, reasoner)
        if critique.choices and search not in self._selected:
            self._selected.append(search)
        return bool(critique.choices)


def _named(causes: list[Cause]) -> tuple[str, ...]:
    return tuple(cause.finding.culprit.id for cause in causes)
