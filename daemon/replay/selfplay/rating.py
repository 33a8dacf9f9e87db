"""EG-Elo: Elo's rating, in which only a grounded answer beats the generator."""

from collections.abc import Iterable

from daemon.replay.episodes.episode import Episode

START, K, SCALE = 1000.0, 32, 400


def is_win(episode: Episode) -> bool:
    return bool(episode.scores and episode.scores.grounded_rc1)


def ratings(episodes: Iterable[Episode]) -> tuple[float, float]:
    """Of one agent and of the generator, after that agent's episodes in order. One that was not scored is no game."""
    agent = generator = START
    for episode in (one for one in episodes if one.scores):
        expected = 1 / (1 + 10 ** ((generator - agent) / SCALE))
        gain = K * (is_win(episode) - expected)
        agent, generator = agent + gain, generator - gain
    return agent, generator
