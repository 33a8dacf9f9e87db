"""Finds the batch of rows in which some quantity differs sharply from the rest of the table."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np

from profiler.data.lineage.datasets import Field, literal
from profiler.data.lineage.naming import looks_like_a_batch
from profiler.data.sampling.samples import Mask, Numbers, RowSample

MIN_SIGNIFICANCE = 7.0
"""In standard errors. The best of thousands of ranges reaches 5 by chance."""
MIN_ROWS = 3
MIN_SHARPNESS = 0.5
"""The share of the step that must show right at the batch's edge. A trend or a season has no edge."""
MIN_EDGE_SIGNIFICANCE = 4.0
MIN_NOVELTY = 1.5
"""A step must be this many times the largest swing in the other rows. Cycles and busy days have edges too."""
EDGE_ROWS = 100
WHOLE_GROUP_ROWS = 5
NEAR_ROWS = 3
MAX_SENDERS = 20
EVERY_ROW = "TRUE"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SAFE_INTEGER = 2**53


@dataclass(frozen=True, eq=False)
class Batch:
    where: str
    """SQL on the row `t`."""
    rows: Mask
    words: str
    """A description, with no row value in it."""
    is_exact: bool = True
    """No row at its edge could as well lie on the other side."""
    near: tuple["Batch", ...] = ()
    """If it is not exact and every row was read: the same batch with its edge moved a few rows either way."""

    @property
    def options(self) -> tuple["Batch", ...]:
        return self, *self.near

    def among(self, sample: RowSample, field: Field, label: str) -> "Batch":
        rows = sample.labels[field.name][label]
        where = f"{self.where} AND t.{field.quoted}::text = {label_sql(sample, field, label)}"
        near = tuple(one.among(sample, field, label) for one in self.near)
        return Batch(
            where, self.rows & rows, f"{self.words} that share one value of {field.quoted}", self.is_exact, near
        )

    @property
    def doubt(self) -> str | None:
        """With `near` batches there is no doubt, since a trial that only one of them passes finds the edge."""
        return None if self.is_exact or self.near else "it is not certain where the bad rows begin and end"


@dataclass(frozen=True, eq=False)
class Run:
    batch: Batch
    inside: float
    outside: float
    error: float
    """The standard error of the step."""
    score: float

    @property
    def step(self) -> float:
        return self.inside - self.outside


@dataclass(frozen=True, eq=False)
class _Axis:
    sample: RowSample
    field: Field | None
    """None for the order in which the rows were written."""
    places: Numbers

    def _edge(self, value: float) -> str:
        if self.field and self.field.is_numeric and self.field.name in self.sample.identity:
            return self.sample.key_in(int(np.argmax(self.places == value)), self.field)
        return spelled(self.field, value)

    def batch(self, low: float, high: float, is_exact: bool) -> Batch:
        name = f"t.{self.field.quoted}" if self.field else "t.xmin::text::bigint"
        where = f"{name} BETWEEN {self._edge(low)} AND {self._edge(high)}"
        if low == high and self.field is None:
            where = f"t.xmin = '{low:.0f}'"
        elif low == high or (self.field and high == np.nanmax(self.places)):
            where = f"{name} {'=' if low == high else '>='} {self._edge(low)}"
        if self.field:
            which = "with the highest" if high == np.nanmax(self.places) else "within one range of"
            words = f"the rows {which} {self.field.quoted}"
        else:
            words = f"the rows written by {'one transaction' if low == high else 'consecutive transactions'}"
        return Batch(where, (self.places >= low) & (self.places <= high), words, is_exact)


def spelled(field: Field | None, value: float) -> str:
    if field is None or field.is_numeric:
        return f"{value:.0f}" if value == round(value) else repr(value)
    moment = _EPOCH + timedelta(seconds=min(max(value, -6e10), 2.5e11))
    if field.type == "date":
        return literal(moment.date())
    return literal((moment if "with time zone" in field.type else moment.replace(tzinfo=None)).isoformat(" "))


def label_sql(sample: RowSample, field: Field, label: str) -> str:
    if field.name in sample.key_columns:
        return f"{sample.key_in(int(np.argmax(sample.labels[field.name][label])), field)}::text"
    return literal(label)


def every_row(sample: RowSample) -> Batch:
    return Batch(EVERY_ROW, np.ones(len(sample), bool), "every row")


def newest_write(sample: RowSample) -> Batch | None:
    newest = float(sample.written_by.max(initial=0))
    batch = _Axis(sample, None, sample.written_by).batch(newest, newest, is_exact=True) if len(sample) else None
    return batch if batch and MIN_ROWS <= batch.rows.sum() < len(sample) else None


def _axes(sample: RowSample, without: Collection[str]) -> Iterator[_Axis]:
    """The orders in which rows arrive. A step along any other column is a normal property of the data."""
    for name, places in sample.numbers.items():
        field = sample.table.columns[name]
        is_counter = field.family == "integer" and (name in sample.identity[:1] or looks_like_a_batch(name))
        is_ordered = name not in without and (field.family == "time" or is_counter)
        if is_ordered and 0 < np.nan_to_num(np.abs(places)).max(initial=0) < _SAFE_INTEGER:
            yield _Axis(sample, field, places)
    yield _Axis(sample, None, sample.written_by)


def find_run(sample: RowSample, values: Numbers, without: Collection[str] = (), *, only_up: bool = False) -> Run | None:
    """Ignores NaN. Among axes that fit equally well, prefers the coarsest, and then a real column."""
    runs = (_run_along(sample, axis, values, sign) for axis in _axes(sample, without) for sign in (1, -1))
    found = [run for run in runs if run and (run.step > 0 or not only_up)]
    return max(found, key=lambda run: run.score, default=None)


def narrowed(sample: RowSample, values: Numbers, without: Collection[str], run: Run) -> Run:
    """Narrows a batch to the rows with one label, if only those changed, as when one of several senders goes wrong."""
    inside = run.batch.rows & ~np.isnan(values)
    for column, labels in sample.labels.items():
        for label, rows in labels.items() if len(labels) <= MAX_SENDERS else ():
            if min((inside & rows).sum(), (inside & ~rows).sum()) < MIN_ROWS:
                continue
            own, others = (values[inside & part].mean() - run.outside for part in (rows, ~rows))
            if abs(others) < abs(own) / 10 and (found := find_run(sample, np.where(rows, values, np.nan), without)):
                return replace(found, batch=found.batch.among(sample, sample.table.columns[column], label))
    return run


def _run_along(sample: RowSample, axis: _Axis, all_values: Numbers, sign: int) -> Run | None:
    known = ~np.isnan(all_values) & ~np.isnan(axis.places)
    order = np.argsort(axis.places[known], kind="stable")
    values, places = all_values[known][order], axis.places[known][order]
    groups, starts = np.unique(places, return_index=True)
    if len(groups) < 2 or values.min() == values.max():
        return None
    edges = np.append(starts, len(values))
    line, first, end = values.mean(), 0, 0
    for _ in range(3):
        total = np.append(0, np.cumsum(sign * (values - line)))[edges]
        last = int(np.argmax(total - np.minimum.accumulate(total)))
        first, end = int(edges[np.argmin(total[: last + 1])]), int(edges[last])
        if end - first in (0, len(values)):
            return None
        line = (values[first:end].mean() + np.delete(values, slice(first, end)).mean()) / 2
    if first == 0:  # What came first is the standard, and what came after it is the batch.
        first, end = end, len(values)
    inside, outside = values[first:end], np.delete(values, slice(first, end))
    step = inside.mean() - outside.mean()
    scatter = len(inside) * inside.var() + len(outside) * outside.var()
    error = float(np.sqrt(scatter / len(values) * (1 / len(inside) + 1 / len(outside))))
    after, before = inside[:EDGE_ROWS], values[max(0, first - EDGE_ROWS) : first]
    at_edge, edge_error = after.mean() - before.mean(), np.sqrt(after.var() / len(after) + before.var() / len(before))
    sizes = dict(zip(groups.tolist(), np.diff(edges).tolist(), strict=True))
    is_grouped = min(sizes[places[first]], sizes[places[end - 1]]) >= WHOLE_GROUP_ROWS
    is_flag = bool(np.isin(values, (0, 1)).all())
    if min(len(inside), len(outside)) < MIN_ROWS or abs(step) < MIN_SIGNIFICANCE * error:
        return None
    if not is_flag and (at_edge / step < MIN_SHARPNESS or abs(at_edge) < MIN_EDGE_SIGNIFICANCE * edge_error):
        return None

    if abs(step) < MIN_NOVELTY * _usual_swing(*sorted((inside, outside), key=len)):
        return None

    def is_clear(value: float, others: Numbers) -> bool:
        return not others.min() <= value <= others.max()

    beside = [values[first - 1], *values[end : end + 1]]
    is_plain = all(is_clear(v, outside) for v in inside[[0, -1]]) and all(is_clear(v, inside) for v in beside)
    is_complete = sample.is_whole and bool((~np.isnan(all_values)).mean() > 0.5)
    unexplained = max(scatter / (len(values) * values.var()), 1e-9)
    score = -len(values) / 2 * np.log(unexplained) - 2 * np.log(len(groups)) + 1e-3 * bool(axis.field)
    high = float(places[end - 1])
    batch = axis.batch(float(places[first]), high, is_grouped or (is_complete and is_plain))
    if is_complete and not batch.is_exact:
        moved = (first + by * way for by in range(1, NEAR_ROWS + 1) for way in (-1, 1))
        batch = replace(batch, near=tuple(axis.batch(float(places[at]), high, True) for at in moved if 0 < at < end))
    return Run(batch, float(inside.mean()), float(outside.mean()), error, float(score))


def _usual_swing(fewer: Numbers, more: Numbers) -> float:
    # Half, since the fewer may be the two ends of the table.
    rows = max(1, min(len(fewer) // 2, len(more) // 4))
    totals = np.append(0, np.cumsum(more - more.mean()))
    return float(np.abs(totals[rows:] - totals[:-rows]).max() / rows)
