"""Reads a table's rows of the last nine weeks, summed up by hour. A large table costs no more than a small one."""

import math
from dataclasses import dataclass

import numpy as np

from monitor.data.reader import DataReader
from monitor.db.reader import Query
from profiler.data.lineage.datasets import Dataset, Field
from profiler.data.lineage.naming import looks_like_a_key, words_of
from profiler.data.sampling.samples import Numbers

HOUR, DAY_HOURS = 3600, 24
HOURS = 63 * DAY_HOURS
PAGES, SCOUTED_PAGES = 2000, 300
MAX_COLUMNS, MAX_LABELS, PROBED_ROWS = 40, 30, 500

_OF_ARRIVAL = {"loaded", "load", "inserted", "ingested", "imported", "received", "synced"}
_OF_A_CHANGE = {"updated", "modified", "changed", "last", "synced"}
_OF_ANOTHER_TIME = {"birth", "birthday", "dob", "due", "expire", "expiry", "end", "until", "to", "deleted", "cancelled"}


@dataclass(frozen=True)
class TableSize:
    pages: int
    widest: int
    """The pages of its largest partition."""
    inserted: int
    updated: int
    deleted: int


_SIZE_QUERY = Query("watched_table_size", TableSize)


@dataclass(frozen=True)
class Activity:
    """Each array has one entry for each hour, and ends with the present one. With no clock, all rows are in that."""

    table: Dataset
    size: TableSize
    clock: Field | None
    first_hour: int
    """Since 1970."""
    share: float
    """Of the rows, that were read."""
    rows: Numbers
    writers: Numbers
    """The newest transaction."""
    filled: dict[str, Numbers]
    log_sums: dict[str, Numbers]
    nonzero: dict[str, Numbers]
    """With `log_sums`, a column's typical size, which a few outliers do not move."""
    labels: dict[str, dict[int, Numbers]]
    """By column and by the label's hash."""

    @property
    def newest(self) -> int | None:
        """The place of the last hour that has rows."""
        return int(np.flatnonzero(self.rows)[-1]) if self.rows.any() else None


def is_arrival_time(clock: Field) -> bool:
    return clock.type != "date" and not _OF_ARRIVAL.isdisjoint(words_of(clock.name))


def is_change_time(clock: Field) -> bool:
    return not _OF_A_CHANGE.isdisjoint(words_of(clock.name))


def read_activity(reader: DataReader, table: Dataset, now: float, seconds: float) -> Activity:
    (size,), first_hour = reader.rows(_SIZE_QUERY, oid=table.oid), int(now // HOUR) - HOURS + 1
    times = [one for one in table.fields if one.family == "time" and _OF_ANOTHER_TIME.isdisjoint(words_of(one.name))]
    times.sort(key=lambda one: (is_change_time(one), not is_arrival_time(one) and "created" not in one.name.lower()))
    if times and (found := _read(reader, table, size, times[0], first_hour, seconds)).rows.any():
        return found
    return _read(reader, table, size, None, first_hour, seconds)


def moment(clock: Field, hour: int) -> str:
    """A time with no zone is taken as UTC."""
    text = f"{np.datetime64(hour, 'h')}:00".replace("T", " ")
    return f"'{text}+00'::timestamptz" if "with time zone" in clock.type else f"'{text}'::timestamp"


def _sampled(table: Dataset, size: TableSize, first_page: int, pages: int) -> tuple[str, float]:
    """Evenly spaced pages, up to the last. Rows lie in the order of their time, so random pages would miss days."""
    step = math.ceil(size.pages * (1 - first_page / max(1, size.widest)) / pages)
    if size.pages <= PAGES:
        return f"{table.name} AS t", 1
    rows = (
        f"SELECT xmin, * FROM {table.name} WHERE ctid >= format('(%s,0)', pages.page)::tid "
        "AND ctid < format('(%s,0)', pages.page + 1)::tid OFFSET 0"
    )
    return f"generate_series({size.widest - 1}, {first_page}, -{step}) AS pages (page), LATERAL ({rows}) AS t", 1 / step


def _read(
    reader: DataReader, table: Dataset, size: TableSize, clock: Field | None, first_hour: int, seconds: float
) -> Activity:
    hour, recent, first_page = f"{HOURS - 1}::int", "true", 0
    if clock:
        time = f"t.{clock.quoted}"
        hour = f"floor(date_part('epoch', {time}) / {HOUR})::int - {first_hour}"
        recent = f"{time} >= {moment(clock, first_hour)} AND {time} < {moment(clock, first_hour + HOURS)}"
    if clock and size.pages > PAGES and size.pages == size.widest:
        scouted, share = _sampled(table, size, 0, SCOUTED_PAGES)
        ((lowest,),) = reader.own(f"SELECT min(pages.page) FROM {scouted} WHERE {recent}", seconds=seconds)
        first_page = max(0, (size.pages if lowest is None else lowest) - round(1 / share))
    source, share = _sampled(table, size, first_page, PAGES)
    nullable = [one for one in table.fields if one.is_nullable and one != clock][:MAX_COLUMNS]
    measures = [one for one in table.fields if one.is_numeric and not looks_like_a_key(one.name)][:MAX_COLUMNS]
    sums = [
        "count(*), max(t.xmin::text::bigint)",
        *(f"count(t.{one.quoted})" for one in nullable),
        *(f"sum(ln(abs(nullif(t.{one.quoted}::float8, 0))))" for one in measures),
        *(f"count(nullif(t.{one.quoted}::float8, 0))" for one in measures),
    ]
    found = reader.own(f"SELECT {hour}, {', '.join(sums)} FROM {source} WHERE {recent} GROUP BY 1", seconds=seconds)
    by_hour = np.zeros((len(sums) + 1, HOURS))
    if found:
        by_hour[:, [row[0] for row in found]] = np.nan_to_num(np.array([row[1:] for row in found], float).T, posinf=0)
    rows, writers, *rest = by_hour
    columns = iter(rest)
    filled, log_sums, nonzero = ({one.name: next(columns) for one in own} for own in (nullable, measures, measures))
    labels = _read_labels(reader, table, source, recent, hour, seconds) if found else {}
    return Activity(table, size, clock, first_hour, share, rows, writers, filled, log_sums, nonzero, labels)


def _read_labels(
    reader: DataReader, table: Dataset, source: str, recent: str, hour: str, seconds: float
) -> dict[str, dict[int, Numbers]]:
    texts = [one for one in table.fields if one.family == "text" and not looks_like_a_key(one.name)][:MAX_COLUMNS]
    if not texts:
        return {}
    counts = ", ".join(f"count(DISTINCT {one.quoted}), count({one.quoted})" for one in texts)
    (probed,) = reader.own(
        f"SELECT {counts} FROM (SELECT * FROM {table.name} LIMIT {PROBED_ROWS}) AS t", seconds=seconds
    )
    pairs = zip(texts, probed[::2], probed[1::2], strict=True)
    if not (texts := [one for one, distinct, filled in pairs if 0 < distinct <= min(MAX_LABELS, filled / 5)]):
        return {}
    hashes = ", ".join(f"hashtext(t.{one.quoted}::text)" for one in texts)
    found = reader.own(
        f"""SELECT place, label, array_agg(hour), array_agg(rows) FROM (
                SELECT labels.place, labels.label, {hour} AS hour, count(*) AS rows
                FROM {source}, unnest(ARRAY[{hashes}]) WITH ORDINALITY AS labels (label, place)
                WHERE {recent} AND labels.label IS NOT NULL GROUP BY 1, 2, 3) AS by_hour
            GROUP BY 1, 2 LIMIT {10 * MAX_LABELS * len(texts)}""",
        seconds=seconds,
    )
    labels: dict[str, dict[int, Numbers]] = {one.name: {} for one in texts}
    for place, label, hours, own in found:
        labels[texts[place - 1].name][label] = np.bincount(hours, own, HOURS).astype(float)
    return {name: own for name, own in labels.items() if len(own) <= 2 * MAX_LABELS}
