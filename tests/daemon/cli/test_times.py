import time
from datetime import UTC, datetime

import pytest

from daemon.cli.times import past_window
from monitor.errors import UsageError


@pytest.fixture
def window(monkeypatch):
    """In Berlin, at 09:00 on the day on which the clocks went forward at 02:00."""
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    now = datetime(2026, 3, 29, 7, tzinfo=UTC).astimezone()
    yield lambda since, until=None: tuple(
        f"{datetime.fromtimestamp(at, UTC):%d %H:%M}" for at in past_window(since, until, now)
    )
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("since", "until", "in_utc"),
    [
        ("2h", None, ("29 05:00", "29 07:00")),
        (" 90m ago ", "now", ("29 05:30", "29 07:00")),
        ("1H30M AGO", None, ("29 05:30", "29 07:00")),
        ("2025-10-26T02:30+0100", "2025-10-26 04:00", ("26 01:30", "26 03:00")),
        ("3:15", "04:00", ("29 01:15", "29 02:00")),
        ("23:30", "01:30", ("28 22:30", "29 00:30")),
        ("2026-03-28 03:15", "03:45", ("28 02:15", "28 02:45")),
        ("2026-03-28 03:15:00 UTC", "2026-03-28T04:00:00Z", ("28 03:15", "28 04:00")),
        ("2026-03-28T03:15:00-05:00", "2026-03-28t09:00:00z", ("28 08:15", "28 09:00")),
        ("08:00", "10:00", ("29 06:00", "29 07:00")),
    ],
)
def test_times_as_people_type_them(window, since, until, in_utc):
    assert window(since, until) == in_utc


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("last night", None, "--since is not a time"),
        ("03/04/2026", None, "--since is not a time"),
        ("2h", "25:00", "--until is not a time"),
        ("1h", "2h", "before --until"),
        ("2026-04-01", None, "in the past"),
        ("1M", None, "minutes or months"),
        ("02:30", None, "the clocks changed"),
        ("2025-10-26 02:30", "2025-10-26 04:00", r"2025-10-26T02:30\+0200 or 2025-10-26T02:30\+0100"),
        ("3d", None, "over 24 hours"),
    ],
)
def test_a_bad_window_is_refused_with_its_cause(window, since, until, cause):
    with pytest.raises(UsageError, match=cause):
        window(since, until)
