"""Hours that recur on some days of the week."""

from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, field_validator

from monitor.config import Section

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAYS: tuple[Day, ...] = get_args(Day)
_DAY_NAMES = dict(
    zip(("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"), _DAYS, strict=True)
)


def _as_day(name: object) -> object:
    return _DAY_NAMES.get(name.lower(), name.lower()) if isinstance(name, str) else name


def _as_time(clock: object) -> object:
    if not isinstance(clock, str | time):
        raise ValueError('write a time of day in quotes, such as "01:30"')
    return ("00:00" if clock == "24:00" else clock.zfill(5)) if isinstance(clock, str) else clock


class WeeklyWindow(Section):
    """One that ends before it starts runs past midnight, and belongs to the day on which it starts."""

    days: tuple[Annotated[Day, BeforeValidator(_as_day)], ...] = _DAYS
    start: Annotated[time, BeforeValidator(_as_time)]
    end: Annotated[time, BeforeValidator(_as_time)]
    zone: ZoneInfo = ZoneInfo("UTC")

    @field_validator("start", "end")
    @classmethod
    def _has_no_offset(cls, clock: time) -> time:
        if clock.tzinfo:
            raise ValueError("leave its offset out, and name the window's zone")
        return clock

    def end_after(self, moment: datetime) -> datetime | None:
        """None outside the window."""
        local = moment.astimezone(self.zone).replace(tzinfo=None)
        for day in (local.date(), local.date() - timedelta(days=1)):
            last_day = day + timedelta(days=int(self.end <= self.start))
            is_inside = datetime.combine(day, self.start) <= local < datetime.combine(last_day, self.end)
            if is_inside and _DAYS[day.weekday()] in self.days:
                # When the clocks go back its end comes twice, and the first may have passed.
                ends = (datetime.combine(last_day, self.end.replace(fold=fold), self.zone) for fold in (0, 1))
                return min(end for end in (end.astimezone(UTC) for end in ends) if end > moment)
        return None

    def contains(self, moment: datetime) -> bool:
        return self.end_after(moment) is not None
