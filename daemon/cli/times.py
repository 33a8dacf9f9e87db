"""Moments in the past, as people type them."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from monitor.errors import UsageError
from monitor.units import parse_duration

LONGEST_WINDOW = timedelta(hours=24)


def past_window(since: str, until: str | None, now: datetime) -> tuple[float, float]:
    """`now` is in the local zone, which a time with none of its own is taken to be in."""
    start = _moment(since, "--since", now)
    end = min(now, _moment(until, "--until", now, after=start)) if until else now
    if start >= end:
        raise UsageError(f"--since is {start:%Y-%m-%d %H:%M:%S %Z}: give a time before --until, and in the past.")
    if end - start > LONGEST_WINDOW + timedelta(hours=1):  # A day on which the clocks go back is longer.
        raise UsageError("The window is over 24 hours long: give --until as well, and look at one day at a time.")
    return start.timestamp(), end.timestamp()


def _moment(text: str, flag: str, now: datetime, after: datetime | None = None) -> datetime:
    """A time of day is its last occurrence, or its first after `after`."""
    text = re.sub(r"\s*UTC$", "Z", text.strip().upper())
    with suppress(ValueError, OverflowError):
        return now if text == "NOW" else now - timedelta(seconds=parse_duration(text.removesuffix("AGO").lstrip("-")))
    with suppress(ValueError, OverflowError):
        if not re.match(r"\d\d?:", text):
            return datetime.fromisoformat(text).astimezone()
        clock, anchor = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text)), after or now
        near = [datetime.combine(anchor.date() + timedelta(days), clock).astimezone() for days in (-2, -1, 0, 1, 2)]
        return min(one for one in near if one > after) if after else max(one for one in near if one <= now)
    raise UsageError(
        f'{flag} is not a time: write 03:15, "2026-01-31 03:15", 2026-01-31T03:15:00Z, or 2h for 2 hours ago.'
    )
