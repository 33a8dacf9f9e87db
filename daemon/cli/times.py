"""Parses --since and --until."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta

from monitor.errors import UsageError
from monitor.units import AmbiguousDuration, parse_duration

LONGEST_WINDOW = timedelta(hours=24)


def past_window(since: str, until: str | None, now: datetime) -> tuple[float, float]:
    """`now` is in the local zone. A time with no zone is local too."""
    start = _moment(since, "--since", now)
    end = min(now, _moment(until, "--until", now, after=start)) if until else now
    if start >= end:
        raise UsageError(f"--since is {start:%Y-%m-%d %H:%M:%S %Z}: give a time before --until, and in the past.")
    if end - start > LONGEST_WINDOW + timedelta(hours=1):  # A day on which the clocks go back is longer.
        raise UsageError("The window is over 24 hours long: give --until as well, and look at one day at a time.")
    return start.timestamp(), end.timestamp()


def _moment(text: str, flag: str, now: datetime, after: datetime | None = None) -> datetime:
    """A time of day is its last occurrence, or its first after `after`."""
    try:
        return now - timedelta(seconds=parse_duration(re.sub(r"(?i)^\s*-*|ago\s*$", "", text)))
    except AmbiguousDuration as problem:
        raise UsageError(f"{flag} is wrong: {problem}.") from None
    except (ValueError, OverflowError):
        text = re.sub(r"\s*UTC$", "Z", text.strip().upper())
    if text == "NOW":
        return now
    with suppress(ValueError, OverflowError):
        if not re.match(r"\d\d?:", text):
            return _only_instant(datetime.fromisoformat(text), flag)
        clock, anchor = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text)), after or now
        near = [datetime.combine(anchor.date() + timedelta(days), clock) for days in (-2, -1, 0, 1, 2)]
        if after:
            return _only_instant(min(one for one in near if one.replace(fold=1).astimezone() > after), flag)
        return _only_instant(max(one for one in near if one.astimezone() <= now), flag)
    raise UsageError(
        f'{flag} is not a time: write 03:15, "2026-01-31 03:15", 2026-01-31T03:15:00Z, or 2h for 2 hours ago.'
    )


def _only_instant(moment: datetime, flag: str) -> datetime:
    """When the clocks change, a local time occurs twice or not at all."""
    first, second = (moment.replace(fold=fold).astimezone() for fold in (0, 1))
    if first != second:
        offsets = " or ".join(f"{moment:%Y-%m-%dT%H:%M}{one:%z}" for one in (first, second))
        raise UsageError(f"{flag} is ambiguous, since the clocks changed at that hour: write {offsets}.")
    return first
