"""Each expected figure is worked out from the formula in docs/replay.md, and not by the code."""

import pytest

from daemon.replay.episodes.episode import Episode
from daemon.replay.episodes.scoring import Scores
from daemon.replay.results.uncertainty import interval, rank_stability, ranks
from daemon.replay.selfplay.rating import ratings


def outcomes(*environments):
    """Each is a word of W and L."""
    return [(f"place {number}", mark == "W") for number, marks in enumerate(environments) for mark in marks]


@pytest.mark.parametrize(
    ("environments", "bounds"),
    [
        # The upper bound for none of n is z² / (n + z²) = 3.8415 / 23.8415.
        (["L"] * 20, (0, 0.1611)),
        # Sixty episodes, but nothing shows them to be independent: 3 / (3 + 3.8415).
        (["W" * 20] * 3, (0.4385, 1)),
        # As 5 of 10: 0.5 ± 1.96 √(0.025 + 0.0096) / 1.3841.
        (["WL"] * 10, (0.2366, 0.7634)),
        # The same 10 of 20, as 2 of 4: 0.5 ± 1.96 √(0.0625 + 0.0600) / 1.9604.
        (["WWWWW", "WWWWW", "LLLLL", "LLLLL"], (0.1500, 0.8500)),
        # (0.8 + 0.1921 ± 0.3136) / 1.3841.
        (["W"] * 8 + ["L"] * 2, (0.4902, 0.9433)),
        # They are worth 4² / (3² + 1²) = 1.6, and 1.6 / (1.6 + 3.8415).
        (["WWW", "W"], (0.2940, 1)),
    ],
)
def test_an_environments_episodes_count_as_one(environments, bounds):
    assert interval(outcomes(*environments)) == pytest.approx(bounds, abs=0.0001)


def test_each_loss_lowers_the_interval():
    lows = [interval(outcomes("L" * lost + "W" * (20 - lost), "W" * 20, "W" * 20))[0] for lost in range(21)]

    assert lows == sorted(set(lows), reverse=True)


def test_equals_share_the_better_rank():
    assert ranks([0.5, 0.9, 0.5, 0.1]) == [2, 1, 2, 4]


def test_a_rank_is_as_stable_as_the_draws_of_environments_allow():
    found = rank_stability({"a": outcomes("WW", "LL", "WW"), "b": outcomes("LL", "WW", "LL")})

    # b leads when its one environment is drawn twice or thrice in three: (3 · 2 + 1) / 27.
    assert found["a"].share == found["b"].share == pytest.approx(20 / 27, abs=0.03)
    assert (found["a"].best, found["a"].worst) == (1, 2)


def game(is_right, is_grounded):
    scores = Scores(rc1=is_right, grounded_rc1=is_grounded, harm=False, seconds=0, tool_calls=0, tokens=0)
    return Episode(task="t", seed=0, agent="a", took_hold=True, scores=scores)


def test_only_a_grounded_answer_wins_a_game():
    won, lucky, no_game = game(True, True), game(True, False), Episode(task="t", seed=0, agent="a", took_hold=False)

    assert ratings([won]) == (1016, 984)
    assert ratings([lucky]) == ratings([game(False, False)]) == (984, 1016)
    # 32 ahead it expects 0.5459, and gains 14.53. Then 61.06 ahead it expects 0.5870, and loses 18.78.
    assert ratings([won, no_game, won, lucky]) == pytest.approx((1011.75, 988.25), abs=0.01)
