"""SQL that makes up a column's values from the row's number `n`. The same number always gives the same value."""

from collections.abc import Sequence

DAYS = 70


def lot(salt: int) -> str:
    """From 0 to 1."""
    return f"((hashint8(n::bigint * 7919 + {salt}) & 1048575) / 1048576.0)"


def one_up_to(count: int, salt: int) -> str:
    return f"(1 + floor({lot(salt)} * {count})::int)"


def money(low: float, high: float, salt: int, *, is_skewed: bool = False) -> str:
    spread = f"{low} * power({high / low}, {lot(salt)})" if is_skewed else f"{low} + {lot(salt)} * {high - low}"
    return f"round(({spread})::numeric, 2)"


def label(labels: Sequence[str], salt: int) -> str:
    """The first is the commonest."""
    listed = ", ".join(f"'{one}'" for one in labels)
    return f"(ARRAY[{listed}])[1 + floor(power({lot(salt)}, 2) * {len(labels)})::int]"


def arrival(rows: int, salt: int, *, jitter: float = 1.0) -> str:
    """Rising with `n`, up to the start of today. `jitter` is in gaps between rows."""
    seconds = f"floor(({rows} - n + {jitter} * {lot(salt)}) * {DAYS * 86400 / rows} + 1)"
    return f"(date_trunc('day', now()) - {seconds} * interval '1 second')"


def week_of(day: str) -> str:
    """Weeks are counted back from today, so that a task is the same on any day of the week."""
    return f"date_bin('7 days', {day}::timestamp, current_date::timestamp)::date"
