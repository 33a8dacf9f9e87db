"""Reconciles one step's output with its inputs: rows and sums by period, and what each join does."""

import statistics
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from sqlglot import exp

from monitor.errors import QueryFailed
from profiler.data.edits.joins import KeyedJoin, keyed_joins
from profiler.data.lineage.columns import Lineage, Step
from profiler.data.lineage.naming import looks_like_a_key
from profiler.data.lineage.parsing import DIALECT, ParsedQuery

SECONDS = 5
MAX_DAYS = 93
MIN_PERIOD_ROWS = 5
UNEVEN = 0.5
"""A period is unusual if its ratio of output to input is off by this share of the median ratio."""


@dataclass(frozen=True)
class JoinFacts:
    keyed: KeyedJoin
    unmatched: float
    """The share of the earlier side's rows that find nothing."""
    is_many_to_many: bool


@dataclass(frozen=True)
class Period:
    start: str
    rows_in: int
    rows_out: int
    sum_in: float | None
    sum_out: float | None


@dataclass(frozen=True)
class Balance:
    source: str
    measure: str | None
    is_aggregated: bool
    periods: list[Period]

    def _ratio(self, period: Period) -> float | None:
        if not self.is_aggregated:
            return period.rows_out / period.rows_in if period.rows_in else None
        return (period.sum_out or 0) / period.sum_in if period.sum_in else float(bool(period.rows_out))

    @property
    def uneven(self) -> list[Period]:
        ratios = {
            p: ratio for p in self.periods if p.rows_in >= MIN_PERIOD_ROWS and (ratio := self._ratio(p)) is not None
        }
        usual = statistics.median([ratio for ratio in ratios.values() if ratio] or [0])
        return [period for period, ratio in ratios.items() if abs(ratio - usual) > UNEVEN * abs(usual)]


def measure_joins(lineage: Lineage, parsed: ParsedQuery) -> list[JoinFacts]:
    found = []
    for keyed in keyed_joins(parsed):
        keys = [key for key in keyed.keys if key[0].table == keyed.keys[0][0].table]
        sides = _grouped(keyed, [key[0] for key in keys]), _grouped(keyed, [key[1] for key in keys])
        same = " AND ".join(f"earlier.k{place} = joined.k{place}" for place in range(len(keys)))
        # A side that refers to the rest of its query cannot be read alone.
        with suppress(QueryFailed):
            ((unmatched, is_many),) = lineage.reader.guarded(
                f"""SELECT (sum(earlier.n) FILTER (WHERE joined.n IS NULL) / sum(earlier.n))::float8,
                           bool_or(earlier.n > 1 AND joined.n > 1)
                    FROM ({sides[0]}) AS earlier LEFT JOIN ({sides[1]}) AS joined ON {same}""",
                SECONDS,
            )
            found.append(JoinFacts(keyed, unmatched or 0, bool(is_many)))
    return found


def _grouped(keyed: KeyedJoin, columns: list[exp.Column]) -> str:
    select = keyed.join.parent_select
    assert select is not None
    parts = (part for part in select.find_all(exp.Table, exp.Subquery, exp.Lateral) if part.parent_select is select)
    source = next((part for part in parts if part.alias_or_name == columns[0].table), exp.table_("missing")).copy()
    source.set("joins", None)
    keys = [column.copy().as_(f"k{place}") for place, column in enumerate(columns)]
    query = exp.select(*keys, "count(*) AS n").from_(source).group_by(*(column.copy() for column in columns))
    if ctes := select.root().args.get("with_"):
        query.set("with_", ctes.copy())
    return query.sql(DIALECT)


def balance_of(lineage: Lineage, step: Step, wanted: Collection[str]) -> Balance | None:
    """Compares the step's output with the input that its first time column comes from."""
    output = step.output
    times = (
        (field, ref)
        for field in sorted(output.fields, key=lambda field: field.name not in wanted)
        for ref in sorted(step.sources.get(field.name, ()))
        if field.family == "time" and (known := lineage.dataset(ref[0]).columns.get(ref[1])) and known.family == "time"
    )
    if step.parsed is None or (found := next(times, None)) is None:
        return None
    period, (source, source_period) = found
    measures = (
        (field, column)
        for field in output.fields
        for relation, column in sorted(step.sources.get(field.name, ()))
        if field.name in wanted and field.is_numeric and relation == source and not looks_like_a_key(column)
        if lineage.dataset(source).columns[column].is_numeric
    )
    measure = next(measures, None)
    sums = (
        (f"sum({measure[0].quoted})", f"sum({lineage.column_name((source, measure[1]))})")
        if measure
        else ("NULL", "NULL")
    )

    def by_day(relation: str, time: str, total: str) -> dict[str, tuple[int, float | None]]:
        query = (
            f"SELECT {time}::date::text, count(*), {total}::float8 FROM {relation} WHERE {time} IS NOT NULL GROUP BY 1"
        )
        return {day: (rows, summed) for day, rows, summed in lineage.reader.guarded(query, SECONDS)}

    given, taken = (
        by_day(output.name, period.quoted, sums[0]),
        by_day(source, lineage.column_name((source, source_period)), sums[1]),
    )
    width = len("2000-01") if len(taken) > MAX_DAYS or len(given) * 5 <= len(taken) else len("2000-01-01")

    def total(days: dict[str, tuple[int, float | None]], start: str) -> tuple[int, float | None]:
        inside = [value for day, value in days.items() if day.startswith(start)]
        return sum(rows for rows, _ in inside), sum(summed or 0 for _, summed in inside) if measure else None

    periods = []
    for start in sorted({day[:width] for day in (*given, *taken)}):
        (rows_in, sum_in), (rows_out, sum_out) = total(taken, start), total(given, start)
        periods.append(Period(start, rows_in, rows_out, sum_in, sum_out))
    return Balance(source, measure[0].quoted if measure else None, bool(step.parsed.tree.find(exp.Group)), periods)
