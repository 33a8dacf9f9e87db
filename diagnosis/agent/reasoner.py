"""Puts the search's questions to a model. It chooses among tools and artifacts that exist; it can invent neither."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel

from diagnosis.fixes.actions.settings import SizeRange
from diagnosis.knowledge.experts.roster import Expert
from diagnosis.knowledge.matching.contexts import context_of
from diagnosis.knowledge.matching.matchers import Matcher
from diagnosis.model_api.endpoint import Endpoint, Question, Reply
from diagnosis.model_api.prompts import LIST_LENGTHS, Prompts
from diagnosis.search.reasoner import Candidate, Choice, Critique, Reflection, Review, Situation, Suspect
from diagnosis.search.root_causes import Cause, roots_of, unexplained
from diagnosis.search.tree import Node
from monitor.artifacts import Artifact
from monitor.sql.redaction import shared_words

MAX_TEXT = 400
MAX_MOVES, MAX_SUSPECTS, MAX_SELECTED = 6, 2, 3
"""In one reply."""
MAX_LISTED = max(LIST_LENGTHS) + 1
"""As many moves as the longest prompt shows."""
CANDIDATES_COMPARED = 5
"""A suspect, and the other artifacts among which a judge must pick it."""
NO_CAUSE = "none"

_PROMPTS = Prompts("diagnosis.agent")
_CRITERIA = (
    "how directly it leads to a root cause",
    "how well its figures support it",
    "how much of the symptom it explains",
)


class _Move(BaseModel):
    move: str
    """The tool and its artifact as one name, so that a schema can hold a reply to the pairs on offer."""
    reason: str = ""
    sql: str | None = None


class _Moves(BaseModel):
    moves: list[_Move]


class _Reflection(BaseModel):
    reflection: str
    useful: bool
    summary: str = ""
    moves: list[_Move] = []


class _Critique(BaseModel):
    review: str
    moves: list[_Move] = []


class _Route(BaseModel):
    experts: list[str]


class _Vote(BaseModel):
    leaf: int


class _Suspect(BaseModel):
    artifact: str
    summary: str


class _Review(BaseModel):
    suspects: list[_Suspect]
    next_check: str | None = None


class _Pick(BaseModel):
    artifact: str


class _Values(BaseModel):
    megabytes: list[int]


class _Offer:
    """The moves of one question: those that knowledge backs, and those of the tools that match the context best."""

    def __init__(self, candidates: Sequence[Candidate], matched: Sequence[str], home: str) -> None:
        self._home = home
        self._open = {self.label(c): c for c in reversed(candidates)}
        self._open |= {self.label(c): c for c in candidates if c.needs_sql}
        self._documented = {c.move.sql: c for c in candidates if c.move.sql}
        shown = (c for c in candidates if c.fit > 0 or c.needs_sql or c.move.tool.name in matched)
        self.shown = sorted(shown, key=lambda c: (not c.needs_sql, c.fit == 0, -c.promise))[:MAX_LISTED]
        self.choices = {"move": [self.label(c) for c in self.shown]}
        self._numbered = {f"query {number}": sql for number, sql in enumerate(self._documented, 1)}

    def label(self, candidate: Candidate) -> str:
        return f"{candidate.move.tool.name} on {candidate.move.artifact.id_from(self._home)}"

    def name_of(self, sql: str) -> str:
        """A document's query may hold literals, so a model is shown only its number."""
        return next(name for name, text in self._numbered.items() if text == sql)

    def objection(self, moves: Sequence[_Move]) -> str | None:
        """A reply is retried only if moves were offered and it names none of them."""
        is_invented = self.shown and moves and not any(said.move in self._open for said in moves)
        return "it names a move that is not listed" if is_invented else None

    def _can_be_made(self, said: _Move) -> bool:
        return said.move in self._open and bool(said.sql or not self._open[said.move].needs_sql)

    def chosen(self, moves: Sequence[_Move]) -> list[Choice]:
        choices = []
        for place, said in enumerate([*filter(self._can_be_made, moves)][:MAX_MOVES], 1):
            candidate = self._open[said.move]
            sql = said.sql if candidate.move.tool.takes_sql else None
            if sql in self._numbered:
                candidate, sql = self._documented[self._numbered[sql]], None
            choices.append(Choice(candidate, 1 / place, said.reason[:MAX_TEXT], sql))
        return choices


class LlmReasoner:
    name = "llm"
    is_remote = True

    def __init__(self, endpoint: Endpoint, matcher: Matcher) -> None:
        self._endpoint, self._matcher = endpoint, matcher

    def route(self, situation: Situation, sleeping: Mapping[Expert, Sequence[Candidate]]) -> list[Expert]:
        by_name = {expert.name: expert for expert in sleeping}
        if len(sleeping) == 1 and not situation.root.children:
            return list(sleeping)

        def objection(reply: _Route) -> str | None:
            return None if set(reply.experts) <= set(by_name) else "it names an expert who is not listed"

        leads = {
            expert: list(dict.fromkeys(self._id(situation, c.move.artifact) for c in candidates if c.fit > 0))
            for expert, candidates in sleeping.items()
        }
        # If a model names too many experts, the first are selected.
        leads = dict(sorted(leads.items(), key=lambda pair: -len(pair[1])))
        reply = self._ask("route", _Route, situation, {"experts": list(by_name)}, objection, sleeping=leads)
        return [by_name[name] for name in dict.fromkeys(reply.experts)][:MAX_SELECTED]

    def next_moves(self, situation: Situation, candidates: Sequence[Candidate]) -> list[Choice]:
        offer = self._offer(situation, None, candidates)
        reply = self._ask(
            "next_moves", _Moves, situation, offer.choices, lambda r: offer.objection(r.moves), offer=offer
        )
        return offer.chosen(reply.moves)

    def reflect(self, situation: Situation, node: Node, candidates: Sequence[Candidate]) -> Reflection:
        offer = self._offer(situation, node, candidates)

        def objection(reply: _Reflection) -> str | None:
            return offer.objection(reply.moves) if reply.useful else None

        reply = self._ask("reflect", _Reflection, situation, offer.choices, objection, node=node, offer=offer)
        summary = reply.summary or situation.summaries.get(node.expert, "")
        choices = offer.chosen(reply.moves) if reply.useful else []
        return Reflection(reply.useful, reply.reflection[:MAX_TEXT], summary[:MAX_TEXT], choices)

    def vote(self, situation: Situation, leaves: Sequence[Node]) -> list[Node]:
        by_id = {leaf.id: leaf for leaf in leaves}

        def objection(reply: _Vote) -> str | None:
            return None if reply.leaf in by_id else "it names a leaf that is not listed"

        votes = [
            self._ask("vote", _Vote, situation, {"leaf": list(by_id)}, objection, leaves=leaves, concern=concern)
            for concern in self._criteria()
        ]
        return [by_id[vote.leaf] for vote in votes]

    def cross_review(self, situation: Situation, causes: Sequence[Cause], candidates: Sequence[Candidate]) -> Critique:
        offer = self._offer(situation, None, candidates)
        values = {"offer": offer, "reviewed": causes}
        reply = self._ask(
            "cross_review", _Critique, situation, offer.choices, lambda r: offer.objection(r.moves), **values
        )
        return Critique(reply.review[:MAX_TEXT], offer.chosen(reply.moves))

    def review(self, situation: Situation) -> Review:
        inspected = {self._id(situation, artifact): artifact for artifact in situation.observations.inspected()}
        if not inspected or (situation.causes and not unexplained(situation.causes, situation.observations)):
            return Review()

        def objection(reply: _Review) -> str | None:
            return None if all(s.artifact in inspected for s in reply.suspects) else "it names what was not inspected"

        reply = self._ask("review", _Review, situation, {"artifact": list(inspected)}, objection, inspected=inspected)
        suspects = (Suspect(inspected[one.artifact], one.summary[:MAX_TEXT]) for one in reply.suspects[:MAX_SUSPECTS])
        upheld = tuple(suspect for suspect in suspects if self._is_picked_out(situation, suspect.artifact))
        return Review(upheld, reply.next_check[:MAX_TEXT] if reply.next_check else None)

    def _is_picked_out(self, situation: Situation, suspect: Artifact) -> bool:
        """No test supports a suspect, so every judge must pick it from a list, unprompted and in a different order.

        This rejects a model that guesses, or that always takes the first or the last.
        """
        seen = situation.observations.inspected()
        others = [self._id(situation, one) for one in reversed(seen) if one != suspect][: CANDIDATES_COMPARED - 1]
        names, picks = [self._id(situation, suspect), *others, NO_CAUSE], Counter[str]()
        notes = {self._id(situation, artifact): note for artifact, note in seen.items()}

        def objection(reply: _Pick) -> str | None:
            return None if reply.artifact in names else "it names what is not listed"

        for judge, concern in enumerate([*self._criteria(), *_CRITERIA][: max(2, self._endpoint.config.judges)]):
            line = [names[(place + judge) % len(names)] for place in range(len(names))]
            values = {"line": line, "notes": notes, "concern": concern}
            picks[self._ask("line_up", _Pick, situation, {"artifact": line}, objection, **values).artifact] += 1
            if len(picks) > 1 or names[0] not in picks:
                return False
        return True

    def propose_values(self, situation: Situation, cause: Cause, setting: str, knob: SizeRange) -> list[int]:
        def objection(reply: _Values) -> str | None:
            return None if reply.megabytes else "it names no value"

        asked = {"cause": cause, "setting": setting, "knob": knob}
        return self._ask("propose_values", _Values, situation, {}, objection, **asked).megabytes

    def _criteria(self) -> list[str]:
        return [_CRITERIA[judge % len(_CRITERIA)] for judge in range(self._endpoint.config.judges)]

    def _id(self, situation: Situation, artifact: Artifact) -> str:
        return artifact.id_from(situation.observations.target.home_database)

    def _offer(self, situation: Situation, node: Node | None, candidates: Sequence[Candidate]) -> _Offer:
        inputs, last = situation.observations.inputs, node.entry if node else None
        context = context_of(inputs.description, (last.move.artifact.id, last.summary) if last else None)
        unbacked = list({c.move.tool.name: c.move.tool for c in candidates if not c.fit and not c.needs_sql}.values())
        matched = self._matcher.ranked(context, unbacked)[: self._endpoint.config.tools_shown] if unbacked else []
        return _Offer(candidates, [tool.name for tool in matched], inputs.target.home_database)

    def _ask(
        self,
        name: str,
        shape: type[Reply],
        situation: Situation,
        choices: Mapping[str, Sequence[object]],
        objection: Callable[[Reply], str | None],
        **values: object,
    ) -> Reply:
        inputs = situation.observations.inputs
        values |= {
            "situation": situation,
            "description": inputs.description,
            "report": shared_words(inputs.description.user_report or "", free_text=self._endpoint.config.free_text),
            "published": roots_of(situation.causes),
            "unexplained": unexplained(situation.causes, situation.observations),
            "home": inputs.target.home_database,
        }
        system, prompt = _PROMPTS.fill(name, values, self._endpoint.config.max_prompt_tokens)
        return self._endpoint.ask(Question(name, system, prompt, shape, choices, objection))
