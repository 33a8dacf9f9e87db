"""Proposes faults of wrong data, favouring those that the diagnosing agent has missed."""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import cache

from pydantic import BaseModel

from daemon.replay.episodes.episode import Episode
from daemon.replay.fault import MODES
from daemon.replay.pipelines.built_in import BUILT_IN
from daemon.replay.pipelines.faults import faults_in, fixed_environment
from daemon.replay.pipelines.generator import corpus_environments
from daemon.replay.pipelines.proposals import NOT_ALLOWED, PROPOSED, is_allowed
from daemon.replay.selfplay.rating import is_win
from daemon.replay.tasks.specs import MAX_SQL_LENGTH, Spec
from daemon.store.incidents import IncidentStore
from daemon.store.model_calls import ModelCalls
from diagnosis.config import LlmConfig
from diagnosis.model_api.endpoint import Endpoint, Question
from diagnosis.model_api.prompts import Prompts

LOSS_WEIGHT = 8
SEEDS = 10**6

_PROMPTS = Prompts(__package__)


class _Proposal(BaseModel):
    sql: str


class LossWeights:
    """Weights each environment, operator and mode by how often the diagnosing agent has lost on it."""

    def __init__(self, past: Sequence[Episode], chance: random.Random) -> None:
        self.past, self.chance = past, chance
        self._games = Counter((part, is_win(one)) for one in past if one.scores for part in one.task.split("/"))

    def weight(self, part: str) -> float:
        return (1 + LOSS_WEIGHT * self._games[part, False]) / (1 + self._games[part, True])

    def draw(self, parts: Sequence[str]) -> str:
        distinct = list(dict.fromkeys(parts))
        return self.chance.choices(distinct, [self.weight(part) for part in distinct])[0]


@cache
def _playable() -> list[list[str]]:
    """Environment, kind, operator and mode."""
    places = (*BUILT_IN, *corpus_environments())
    return [fault.name.split("/") for place in places for fault in faults_in(place) if not fault.is_harmless]


def by_rule(weights: LossWeights) -> Spec:
    left = _playable()
    for place in (2, 3, 0):
        part = weights.draw([name[place] for name in left])
        left = [name for name in left if name[place] == part]
    return Spec(task="/".join(left[0]), seed=weights.chance.randrange(SEEDS))


def by_model(weights: LossWeights, llm: LlmConfig) -> Spec:
    """It sees one environment, and what came of earlier faults. Whether its own counts is measured in play."""
    place, mode = weights.draw([name[0] for name in _playable()]), weights.draw(MODES)
    seed, fixed = weights.chance.randrange(SEEDS), fixed_environment(place)
    assert fixed is not None
    environment, latest = fixed[1], list(reversed(weights.past))
    values = {
        "sources": [one for one in environment.sources if environment.feeds_a_report(one.name)],
        "views": [one for one in environment.views if environment.feeds_a_report(one.name)],
        "reports": environment.reports,
        "losses": [one.sql or one.task.split("/")[2] for one in latest if one.scores and not is_win(one)],
        "wins": [one.sql for one in latest if one.sql and is_win(one)],
        "refused": [one for one in latest if one.sql and not one.scores],
    }
    system, prompt = _PROMPTS.fill("propose", values, llm.max_prompt_tokens)

    def objection(reply: _Proposal) -> str | None:
        if len(reply.sql) > MAX_SQL_LENGTH:
            return "its statement is too long"
        return None if is_allowed(reply.sql.strip()) else f"its statement {NOT_ALLOWED}"

    with closing(IncidentStore(None)) as store:
        endpoint = Endpoint(llm, ModelCalls(store.file, "proposal"))
        reply = endpoint.ask(Question("propose", system, prompt, _Proposal, {}, objection))
    return Spec(task=f"{place}/{PROPOSED}/{mode}", seed=seed, sql=reply.sql.strip())
