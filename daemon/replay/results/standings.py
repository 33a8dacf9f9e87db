"""The figures of the leaderboard."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from daemon.replay.agents.selection import AGENT
from daemon.replay.episodes.episode import Episode
from daemon.replay.episodes.scoring import GROUNDED_RECALL, Scores
from daemon.replay.fault import MODES
from daemon.replay.results.facets import DIFFICULTIES, difficulty, fault_type
from daemon.replay.results.uncertainty import interval, rank_stability, ranks
from daemon.replay.selfplay.rating import ratings

Row = dict[str, str | float | None]


def _summed(values: Iterable[float | None], how: Callable[[list[float]], float] = statistics.fmean) -> float | None:
    known = [value for value in values if value is not None]
    return round(how(known), 3) if known else None


def row_of(agent: str, episodes: Sequence[Episode]) -> Row:
    scored = [(episode, episode.scores) for episode in episodes if episode.agent == agent and episode.scores]
    scores: list[Scores] = [one for _, one in scored]
    several = [one for episode, one in scored if episode.true_causes > 1]
    harms = [one.harm for one in scores if one.harm is not None]
    rates = ("rc1", "grounded_rc1", "object_rc1", "exact")
    means = {name: _summed(getattr(one, name) for one in scores) for name in rates}
    return {
        "agent": agent,
        "episodes": len(scores),
        **means,
        "lg": _summed(one.rc1 and not one.grounded_rc1 for one in scores),
        "cur": _summed(not one.grounded_rc1 for one in scores if one.rc1),
        **{name: _summed(getattr(one, name) for one in scores) for name in ("er", "ep", "ef1", "acc")},
        "acc_several": _summed(one.acc for one in several),
        "fix": _summed(one.fix for one in scores),
        "healed": _summed(one.healed for one in scores),
        "false_verified": sum(one.false_verified for one in scores),
        "false_alarms": sum(bool(one.false_alarm) for one in scores),
        "harm": sum(harms) if harms else None,
        "crashes": sum(episode.failure == "crash" for episode, _ in scored),
        "timeouts": sum(episode.failure == "timeout" for episode, _ in scored),
        "seconds": _summed((one.seconds for one in scores), statistics.median),
        "tool_calls": _summed(one.tool_calls for one in scores),
        "tokens": _summed(one.tokens for one in scores),
        "faulty": sum(one.rc1 is not None for one in scores),
        "several": len(several),
        "healthy": sum(one.false_alarm is not None for one in scores),
        "fixable": sum(one.fix is not None for one in scores),
    }


def pipeline_rows(episodes: Sequence[Episode]) -> list[Row]:
    """The product's scores on wrong data: for each mode, over all its episodes and then by the length of the path."""
    rows = []
    for mode in MODES:
        played = [one for one in episodes if one.mode == mode and one.agent == AGENT and one.scores]
        for hops in [None, *sorted({one.hops for one in played if one.hops is not None})] if played else ():
            part = [one for one in played if hops in (None, one.hops)]
            rows.append({"mode": mode, "hops": hops, **row_of(AGENT, part)})
    return rows


def _faulty(agent: str, episodes: Sequence[Episode]) -> list[tuple[Episode, Scores]]:
    return [(one, one.scores) for one in episodes if one.agent == agent and one.scores and one.scores.rc1 is not None]


def standings(episodes: Sequence[Episode], *, is_self_play: bool = False) -> list[Row]:
    """The best grounded RC@1 first."""
    agents = list(dict.fromkeys(one.agent for one in episodes if one.scores)) or [AGENT]
    outcomes = {
        agent: [(episode.environment, bool(scores.grounded_rc1)) for episode, scores in played]
        for agent in agents
        if (played := _faulty(agent, episodes))
    }
    rank_of = dict(zip(outcomes, ranks([statistics.fmean(w for _, w in o) for o in outcomes.values()]), strict=True))
    stability, rows = rank_stability(outcomes) if outcomes else {}, []
    for agent in sorted(agents, key=lambda agent: rank_of.get(agent, len(agents))):
        bounds, stable = interval(outcomes[agent]) if agent in outcomes else None, stability.get(agent)
        more: Row = {
            "rank": rank_of.get(agent),
            "environments": len(dict(outcomes.get(agent, ()))),
            "grounded_low": bounds and round(bounds[0], 3),
            "grounded_high": bounds and round(bounds[1], 3),
            "rank_stability": round(stable.share, 3) if stable else None,
            "best_rank": stable.best if stable else None,
            "worst_rank": stable.worst if stable else None,
        }
        if is_self_play:
            more["eg_elo"] = round(ratings(one for one in episodes if one.agent == agent)[0], 1)
        rows.append(row_of(agent, episodes) | more)
    return rows


def grounding_row(agent: str, episodes: Sequence[Episode]) -> Row:
    """How often it is right when it has read half of the path, and when it has not."""
    scores = [one for _, one in _faulty(agent, episodes)]
    row: Row = {"agent": agent}
    for name, has_read in (("read", True), ("unread", False)):
        part = [one.rc1 for one in scores if ((one.er or 0) >= GROUNDED_RECALL) is has_read]
        row |= {name: len(part), f"rc1_{name}": _summed(part)}
    return row


def facet_rows(episodes: Sequence[Episode], agents: Sequence[str]) -> list[dict[str, object]]:
    """Each agent's grounded RC@1, by difficulty and then by the type of fault."""
    faulty = [one for agent in agents for one, _ in _faulty(agent, episodes)]
    rows: list[dict[str, object]] = []
    facets = {
        "difficulty": (difficulty, DIFFICULTIES),
        "fault_type": (fault_type, sorted(set(map(fault_type, faulty)))),
    }
    for name, (facet, values) in facets.items():
        for value in values:
            if part := [one for one in faulty if facet(one) == value]:
                rates = {agent: row_of(agent, part)["grounded_rc1"] for agent in agents}
                rows.append(
                    {"facet": name, "value": value, "episodes": len(_faulty(agents[0], part)), "grounded_rc1": rates}
                )
    return rows
