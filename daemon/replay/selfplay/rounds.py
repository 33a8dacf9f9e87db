"""Plays the rounds."""

import random
from dataclasses import dataclass, field
from typing import Literal

from daemon.progress import Progress
from daemon.replay.episodes.checkpoint import Checkpoint
from daemon.replay.episodes.episode import Episode
from daemon.replay.episodes.runner import Runner
from daemon.replay.selfplay.generators import LossWeights, by_model, by_rule
from daemon.replay.selfplay.rating import is_win, ratings
from daemon.replay.tasks.specs import Spec
from daemon.replay.tasks.suites import planned, task_of
from diagnosis.config import LlmConfig
from diagnosis.model_api.endpoint import ModelFailed

GenMode = Literal["rule", "llm", "hybrid"]


@dataclass
class SelfPlay:
    """The first agent is the diagnoser that the generator plays against. Any others meet the same faults."""

    rounds: int
    proposals: int
    mode: GenMode
    seed: int
    llm: LlmConfig | None
    played: list[list[list[Episode]]] = field(default_factory=list)
    """By round, task and agent."""
    losses: list[Spec] = field(default_factory=list)

    def play(self, runner: Runner, checkpoint: Checkpoint, progress: Progress) -> None:
        for number in range(1, self.rounds + 1):
            if (key := f"round {number}") not in checkpoint.proposals:
                checkpoint.keep(key, proposals=self._proposed(random.Random(f"{self.seed} {key}"), progress))
            specs = checkpoint.proposals[key]
            self.played.append(results := runner.play([planned(task_of(spec)) for spec in specs]))
            self.losses += [s for s, (own, *_) in zip(specs, results, strict=True) if own.scores and not is_win(own)]
            told = "Round {round}: {won} of {games} won. EG-Elo {diagnoser_elo:.0f}, generator {generator_elo:.0f}."
            progress(told.format(**self.summary()[-1]))

    def _proposed(self, chance: random.Random, progress: Progress) -> list[Spec]:
        weights = LossWeights([own for results in self.played for own, *_ in results], chance)
        from_the_model = {"rule": 0, "hybrid": (self.proposals + 1) // 2, "llm": self.proposals}[self.mode]
        specs = [by_rule(weights) for _ in range(self.proposals - from_the_model)]
        for left in range(from_the_model, 0, -1):
            assert self.llm is not None
            try:
                specs.append(by_model(weights, self.llm))
            except ModelFailed as failure:
                progress(f"The model proposed nothing. {failure}")
                if left == 1 and not specs:
                    raise
        return specs

    def summary(self) -> list[dict[str, float]]:
        rows, so_far = [], []
        for number, results in enumerate(self.played, 1):
            so_far += (games := [own for own, *_ in results if own.scores])
            diagnoser, generator = (round(rating, 1) for rating in ratings(so_far))
            counts = {"proposed": len(results), "games": len(games), "won": sum(map(is_win, games))}
            rows.append({"round": number, **counts, "diagnoser_elo": diagnoser, "generator_elo": generator})
        return rows
