"""How far the standings can be trusted, given that the episodes of one environment fail together."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Z = 1.959964
DRAWS = 2000

Outcomes = Sequence[tuple[str, bool]]
"""Each episode's environment, and whether it was won."""


@dataclass(frozen=True)
class Stability:
    share: float
    """Of the draws, those in which the agent keeps its rank."""
    best: int
    worst: int
    """Both within the middle 95% of the draws."""


def interval(outcomes: Outcomes) -> tuple[float, float]:
    """Wilson's interval at 95%, counting each environment's episodes as one. Their real correlation cannot be estimated
    from the few losses of a good agent, where one more loss would raise its bound."""
    sizes, rate = Counter(place for place, _ in outcomes), sum(is_won for _, is_won in outcomes) / len(outcomes)
    worth = len(outcomes) ** 2 / sum(size**2 for size in sizes.values())
    middle, half = rate + Z**2 / (2 * worth), Z * math.sqrt(rate * (1 - rate) / worth + Z**2 / (4 * worth**2))
    return max(0, (middle - half) / (1 + Z**2 / worth)), min(1, (middle + half) / (1 + Z**2 / worth))


def ranks(rates: Sequence[float]) -> list[int]:
    """Equals share the better rank."""
    return [1 + sum(other > rate for other in rates) for rate in rates]


def rank_stability(outcomes: Mapping[str, Outcomes]) -> dict[str, Stability]:
    """By agent. Whole environments are drawn with replacement, the same ones for all agents."""
    places = sorted({place for played in outcomes.values() for place, _ in played})
    counted = [Counter(played) for played in outcomes.values()]
    wins, losses = (np.array([[one[place, won] for one in counted] for place in places]) for won in (True, False))
    drawn = np.random.RandomState(0).multinomial(len(places), [1 / len(places)] * len(places), DRAWS)
    times = np.vstack([np.ones(len(places)), drawn])
    actual, *others = map(ranks, (times @ wins / np.maximum(1, times @ (wins + losses))).tolist())
    found = {}
    for agent, rank, *drawn_ranks in zip(outcomes, actual, *others, strict=True):
        in_order = sorted(drawn_ranks)
        found[agent] = Stability(drawn_ranks.count(rank) / DRAWS, in_order[DRAWS // 40], in_order[-1 - DRAWS // 40])
    return found
