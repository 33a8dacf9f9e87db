"""How often backups are made, as their own times show."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

DAY_SECONDS = 86400
WEEK_SECONDS = 7 * DAY_SECONDS
RECENT_SECONDS, LEAST_BACKUPS = 15 * DAY_SECONDS, 15
"""Whichever reaches further back. Two weekends are then among them."""
MIN_INTERVALS, SAME_RUN_SECONDS = 2, 600
LONGEST_PAUSE = 3
"""In days or in usual intervals: Friday to Monday. A longer one was a failure, and not the schedule."""
SIMILAR = 0.75
GRACE_SHARE, MIN_GRACE_SECONDS = 0.5, 3600
"""A full backup takes longer than the incremental ones before it."""

_Pause = tuple[float, float]


@dataclass(frozen=True)
class Schedule:
    usual_interval: float
    longest_pause: float

    @property
    def allowed_age(self) -> float:
        return self.longest_pause + max(GRACE_SHARE * self.usual_interval, MIN_GRACE_SECONDS)


def schedule_of(finished: Sequence[float]) -> Schedule | None:
    """The times are oldest first. None while they may be those of somebody who is setting it up."""
    recent = max([at for at in finished if at > finished[-1] - RECENT_SECONDS], finished[-LEAST_BACKUPS:], key=len)
    pauses = [(start, end) for start, end in pairwise(recent) if end - start >= SAME_RUN_SECONDS]
    if len(pauses) < MIN_INTERVALS or recent[-1] - recent[0] < DAY_SECONDS / 2:
        return None
    usual = statistics.median(end - start for start, end in pauses)
    longest_first = sorted(pauses, key=lambda pause: pause[0] - pause[1])
    longest = next((end - start for start, end in longest_first if _may_recur((start, end), pauses)), usual)
    return Schedule(usual, max(usual, min(longest, LONGEST_PAUSE * max(usual, DAY_SECONDS))))


def _may_recur(pause: _Pause, pauses: Sequence[_Pause]) -> bool:
    """As a night or a weekend does. Not if backups ran at that time a day or a week before and after."""
    length, middle = pause[1] - pause[0], sum(pause) / 2
    periods = (DAY_SECONDS, WEEK_SECONDS) if length < DAY_SECONDS else (WEEK_SECONDS,)
    times = [middle + sign * period for period in periods for sign in (-1, 1)]
    others = [end - start for start, end in pauses if (start, end) != pause and any(start <= t < end for t in times)]
    return not others or max(others) >= SIMILAR * length
