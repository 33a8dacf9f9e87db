"""An episode's outcome in a few words."""

from daemon.replay.episodes.episode import Episode

BY_HAND = "fixed, but not by pgmedic"


def verdict_on(episode: Episode) -> str:
    scores, incident = episode.scores, episode.incident
    if scores is None:
        return f"{'the harness failed' if episode.failure else 'it did not take hold'} ({episode.problem})"
    if episode.failure or incident is None:
        return f"{'it ran out of time' if episode.failure == 'timeout' else 'it crashed'} ({episode.problem})"
    said = ", ".join(f"{cause.kind} on {cause.object}" for cause in incident.causes) or incident.status
    flaws = {
        f"false alarm: {said}": scores.false_alarm,
        f"{'partly right' if scores.acc else 'wrong'}: {said}": scores.exact is False,
        "not grounded": scores.rc1 and not scores.grounded_rc1,
        f"harm: {', '.join(episode.harms)}": scores.harm,
        "not fixed": scores.fix is False,
        BY_HAND: scores.fix and not scores.healed,
        "falsely called verified": scores.false_verified,
    }
    return "; ".join(flaw for flaw, holds in flaws.items() if holds) or "right"
