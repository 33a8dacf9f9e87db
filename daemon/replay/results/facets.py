"""Classifies an episode by its type of fault and its difficulty."""

from daemon.replay.episodes.episode import Episode
from daemon.replay.fault import HEALTHY

DIFFICULTIES = ("easy", "medium", "hard")
LONG_PATH, VERY_LONG_PATH = 4, 7


def fault_type(episode: Episode) -> str:
    if episode.true_causes != 1:
        return "several" if episode.true_causes else HEALTHY
    project, kind, *_ = episode.task.split("/")
    return project if project == "dbt" else kind


def path_length(episode: Episode) -> int:
    return len(set(episode.reference_path))


def difficulty(episode: Episode) -> str:
    """Depends on the task's form, and not on any agent's score."""
    points = (path_length(episode) >= LONG_PATH) + (path_length(episode) >= VERY_LONG_PATH) + (episode.true_causes > 1)
    points += {"cold": 1, "reported": 2}.get(episode.mode or "", 0)
    return DIFFICULTIES[0 if points <= 1 else 1 if points == 2 else 2]
