"""Times that are off by a fixed amount or by a zone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from monitor import units
from monitor.signals import Flaw
from profiler.data.anomalies.examined_table import ExaminedTable
from profiler.data.corrections.suspicions import Evidence, Method, RowChange, Suspicion, Variant, changing, without_rows
from profiler.data.lineage.datasets import Field
from profiler.data.sampling.batches import MIN_ROWS, Batch, every_row, find_run, narrowed, newest_write
from profiler.data.sampling.samples import Numbers

MINUTE, HOUR, DAY = 60, 3600, 86400
MONTH, YEAR = 30.44 * DAY, 365.25 * DAY
MIN_SHIFT = 25 * MINUTE
AGREEMENT = 0.1
MAX_CANDIDATES, MAX_SHIFTS = 9, 2
MIN_STEP_OVER_SCATTER = 2
_PACE = "the order of"
# One for each widespread rule of daylight saving.
ZONES = (
    "America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Halifax", "Europe/London",
    "Europe/Berlin", "Europe/Helsinki", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland",
)  # fmt: skip


@dataclass(frozen=True)
class _Shift:
    grade: Evidence
    batch: Batch
    seconds: float
    error: float
    reference: str


def find_shift(examined: ExaminedTable, field: Field) -> Iterator[Suspicion]:
    sample = examined.sample
    if field.family != "time" or sample.nulls(field.name).all():
        return
    exact, measured = _moved_in_place(examined, field), _moved_against_others(examined, field)
    if exact:
        # The kept rows give the amount. They are too few to give the batch's edges, and know no newer rows.
        exact = next((replace(exact, batch=one.batch) for one in measured if _agree(one, exact)), exact)
    shifts = [exact] if exact else measured
    if not any(shift.grade >= Evidence.STRONG for shift in shifts) and (ahead := _ahead(examined, field)):
        shifts = [ahead]
    yield from (_suspicion_of(examined, field, shift) for shift in shifts)
    if any(shift.grade >= Evidence.STRONG for shift in shifts):
        return
    sizes = [*(range(HOUR, 15 * HOUR, HOUR) if field.type != "date" else ()), DAY, 2 * DAY, 7 * DAY, MONTH, YEAR]
    batch = newest_write(sample) or every_row(sample)
    if examined.before and examined.before.is_as_it_was(sample, field.name, batch.rows):
        return
    variants = [v for size in sizes for sign in (1, -1) for v in _undoing(examined, field, batch, sign * size)]
    summary = f"{examined.name_of(field)} seems to be shifted in {batch.words}."
    yield examined.suspicion(Flaw.SHIFT, Evidence.GUESS, field, summary, variants, batch.where)


def _suspicion_of(examined: ExaminedTable, field: Field, shift: _Shift) -> Suspicion:
    batch, roughly = shift.batch, replace(shift, error=abs(shift.seconds) * AGREEMENT / 8)
    amounts = _amounts_near(shift, field) or _amounts_near(roughly, field)
    is_known = len(amounts) == 1 and not batch.near
    options = batch.options if len(amounts) <= 2 else (batch,)
    variants = [
        v for rows in options for amount in amounts for v in _undoing(examined, field, rows, amount, is_known=is_known)
    ]
    back = RowChange(examined.table, {field.name: _minus(field, f"{shift.seconds:.0f} seconds")}, batch.where)
    variants += [changing("those times moved back", Method.STAND_IN, back)]
    variants += [without_rows(examined.table, batch.where)] if not batch.rows.all() else []
    amount = f"{units.duration(abs(shift.seconds))} too {'late' if shift.seconds > 0 else 'early'}"
    summary = f"{examined.name_of(field)} is about {amount} in {batch.words}, judging by {shift.reference}."
    return examined.suspicion(
        Flaw.SHIFT, shift.grade, field, summary, variants, batch.where, examined.sample.share(batch.rows)
    )


def _agree(one: _Shift, other: _Shift) -> bool:
    return abs(one.seconds / other.seconds - 1) < AGREEMENT


def _moved_in_place(examined: ExaminedTable, field: Field) -> _Shift | None:
    sample = examined.sample
    if examined.before is None:
        return None
    moves = sample.numbers[field.name] - examined.before.numbers_as_they_were(sample, field.name)
    moved = moves[np.abs(moves) >= MIN_SHIFT]
    # A zone's offset varies by an hour, and a month's length by three days.
    if len(moved) < MIN_ROWS or np.ptp(moved) > max(HOUR, 0.11 * np.abs(moved).min()):
        return None
    is_all = len(moved) == np.count_nonzero(~np.isnan(moves))
    flags = np.where(np.isnan(moves), np.nan, np.abs(moves) >= MIN_SHIFT)
    run = None if is_all else find_run(sample, flags, [field.name], only_up=True)
    if not is_all and (run is None or run.inside < 0.95):
        return None
    batch, seconds = run.batch if run else every_row(sample), float(np.sort(moved)[len(moved) // 2])
    return _Shift(Evidence.NEW, batch, seconds, 0, "what the same rows held before")


def _references(examined: ExaminedTable, field: Field) -> Iterator[tuple[str, Numbers, list[str]]]:
    """Yields the values to compare the times with, and the columns along which the difference would step anyway."""
    sample, times = examined.sample, examined.sample.numbers[field.name]
    for name, values in sample.numbers.items():
        other = sample.table.columns[name]
        known = ~np.isnan(times) & ~np.isnan(values)
        if other.family == "time" and other != field:
            yield other.quoted, values, [field.name, name]
        elif name in sample.identity[:1] and known.sum() > 50:
            yield (
                f"{_PACE} {other.quoted}",
                _pace(values[known], times[known]) * values,
                [f.name for f in sample.table.fields if f.family == "time"],
            )


def _pace(keys: Numbers, times: Numbers) -> float:
    """Seconds per key. Coarse times distort the median, and the batch's edge gives outliers. So this takes the mean
    with two cut-offs for outliers, and keeps the one that fits the rows better."""
    order, stride = np.argsort(keys), len(keys) // 12
    keys, times = keys[order], times[order]
    paces = (times[stride:] - times[:-stride]) / np.maximum(keys[stride:] - keys[:-stride], 1)
    usual = np.median(paces)
    apart = np.abs(paces - usual)

    def scatter(pace: float) -> float:
        rest = times - pace * keys
        return float(np.median(np.abs(rest - np.median(rest))))

    reaches = (max(0.2 * abs(usual), np.median(apart)), 4 * np.median(apart))
    return min((float(paces[apart <= reach].mean()) for reach in reaches), key=scatter)


def _moved_against_others(examined: ExaminedTable, field: Field) -> list[_Shift]:
    """References may disagree, and then a trial decides. The surest comes first."""
    times, found = examined.sample.numbers[field.name], []
    for name, reference, involved in _references(examined, field):
        run = find_run(examined.sample, times - reference, involved)
        run = run and narrowed(examined.sample, times - reference, involved, run)
        if run and abs(run.step) >= MIN_SHIFT:
            # The rate of new keys varies with business, so a small step against it is weak evidence.
            scatter = np.nanstd((times - reference)[~run.batch.rows])
            is_wandering = name.startswith(_PACE) and abs(run.step) < MIN_STEP_OVER_SCATTER * scatter
            found.append(
                _Shift(Evidence.WEAK if is_wandering else Evidence.STRONG, run.batch, run.step, run.error, name)
            )
    distinct: list[_Shift] = []
    for shift in sorted(found, key=lambda shift: (-shift.grade, shift.error)):
        distinct += [] if any(_agree(shift, other) for other in distinct) else [shift]
    return distinct[:MAX_SHIFTS]


def _ahead(examined: ExaminedTable, field: Field) -> _Shift | None:
    """Most of the newest write lies in the future, and nothing before it did."""
    times, batch = examined.sample.numbers[field.name], newest_write(examined.sample)
    if (
        batch is None
        or (times[~batch.rows] > examined.now).any()
        or (times[batch.rows] > examined.now + MIN_SHIFT).mean() < 0.5
    ):
        return None
    lead = float(np.nanmax(times[batch.rows])) - examined.now
    return _Shift(Evidence.STRONG, batch, lead, max(lead / 8, HOUR), "the clock")


def _amounts_near(shift: _Shift, field: Field) -> list[float]:
    """The round amounts that the measured one allows, the nearest first."""
    leeway = 4 * shift.error + 1
    for unit, slack in ((YEAR, DAY), (MONTH, 0), (DAY, 0), (HOUR, 0), (15 * MINUTE, 0), (MONTH, 2.5 * DAY)):
        if unit <= HOUR and (field.type == "date" or (leeway < HOUR / 2 and unit == HOUR)):
            continue
        middle = round(shift.seconds / unit)
        amounts = [count * unit for count in range(middle - MAX_CANDIDATES, middle + MAX_CANDIDATES) if count]
        if near := [amount for amount in amounts if abs(amount - shift.seconds) <= leeway + slack]:
            month = (
                [round(shift.seconds / MONTH) * MONTH] if unit == DAY and 28 * DAY <= abs(near[0]) <= 31 * DAY else []
            )
            return [*sorted(near, key=lambda amount: abs(amount - shift.seconds))[:MAX_CANDIDATES], *month]
    return []


def _minus(field: Field, interval: str) -> str:
    """In UTC, so that the session's own zone cannot add a daylight-saving hour."""
    if "with time zone" in field.type:
        return f"(t.{field.quoted} AT TIME ZONE 'UTC' - interval '{interval}') AT TIME ZONE 'UTC'"
    return f"t.{field.quoted} - interval '{interval}'"


def _undoing(
    examined: ExaminedTable, field: Field, batch: Batch, seconds: float, *, is_known: bool = False
) -> list[Variant]:
    sizes = {"year": YEAR, "month": MONTH, "day": DAY, "hour": HOUR, "minute": MINUTE}
    unit, count = next(
        (name, round(seconds / size))
        for name, size in sizes.items()
        if abs(seconds / size - round(seconds / size)) < 1e-6
    )
    doubt = batch.doubt
    values = {
        f"those times moved {'back' if count > 0 else 'forward'} by {units.counted(abs(count), unit)}": _minus(
            field, f"{count} {unit}s"
        ),
        **_by_zones(field, examined.sample.numbers[field.name][batch.rows], seconds),
    }
    return [
        changing(
            words,
            Method.REPAIR,
            RowChange(examined.table, {field.name: value}, batch.where),
            is_known=is_known and len(values) == 1,
            doubt=doubt,
        )
        for words, value in values.items()
    ]


def _by_zones(field: Field, times: Numbers, seconds: float) -> dict[str, str]:
    """Corrections by time zone, for a batch that spans a daylight-saving change, where no fixed offset fits."""
    known, found = times[np.abs(np.nan_to_num(times, nan=np.inf)) < 4e9], {}
    if field.type == "date" or abs(seconds) > 14 * HOUR or not len(known):
        return {}
    moments = [datetime.fromtimestamp(at, UTC) for at in np.linspace(known.min(), known.max(), 12).tolist()]
    plain, zoned = (
        (f"t.{field.quoted} AT TIME ZONE 'UTC'", "")
        if "with time" in field.type
        else (f"t.{field.quoted}", " AT TIME ZONE 'UTC'")
    )
    for zone in ZONES:
        try:
            offsets = {
                offset.total_seconds()
                for at in moments
                if (offset := at.astimezone(ZoneInfo(zone)).utcoffset()) is not None
            }
        except ZoneInfoNotFoundError:
            continue
        if len(offsets) > 1 and seconds in offsets:
            found[f"those times read as the local time of {zone}"] = f"({plain}) AT TIME ZONE '{zone}'{zoned}"
        if len(offsets) > 1 and -seconds in offsets:
            local = f"t.{field.quoted}{zoned} AT TIME ZONE '{zone}'"
            found[f"those times no longer read as the local time of {zone}"] = local + (
                "" if zoned else " AT TIME ZONE 'UTC'"
            )
    return found
