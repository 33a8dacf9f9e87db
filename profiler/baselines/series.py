"""A metric over time, thinned to what a chart can show."""

from collections.abc import Sequence
from dataclasses import dataclass

from monitor.history.store import History
from monitor.signals import Metric
from profiler.window import read_metrics

MAX_POINTS = 120


@dataclass(frozen=True)
class Series:
    metric: Metric
    points: tuple[tuple[float, float], ...]
    """Unix times and values. Where a metric has several objects, the worst value is used."""

    @property
    def peak(self) -> float:
        return max(value for _, value in self.points)


def read_series(
    history: History, metrics: Sequence[Metric], since: float, until: float, kept: Sequence[Series] = ()
) -> list[Series]:
    """What was `kept` is only added to: history may have dropped it, or give other samples of it."""
    values: dict[Metric, dict[float, float]] = {metric: {} for metric in (*metrics, *(one.metric for one in kept))}
    for at, reading in read_metrics(history, since, until, 4 * MAX_POINTS, only=values.keys()):
        known, at = values[reading.metric], round(at, 1)
        known[at] = max(float(f"{reading.value:.4g}"), known.get(at, 0))
    for series in kept:
        values[series.metric] |= series.points
    return [Series(metric, _thinned(metric, sorted(known.items()))) for metric, known in values.items() if known]


def _thinned(metric: Metric, points: list[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    """The worst of each stretch, so that a spike survives."""
    if len(points) <= MAX_POINTS:
        return tuple(points)
    first, step = points[0][0], (points[-1][0] - points[0][0]) / (MAX_POINTS - 1)
    by_badness = sorted(points, key=lambda point: point[1], reverse=metric is Metric.SERVER_UP)
    return tuple(sorted({int((at - first) / step): (at, value) for at, value in by_badness}.values()))
