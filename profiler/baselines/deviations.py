"""Which metrics left their usual range, and by how much."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from monitor.signals import Metric, Reading
from profiler.window import Window, read_metrics

BASELINE_SECONDS = 3600
BASELINE_READINGS = 120
WARM_UP_READINGS = 6
"""With fewer, a metric has no baseline and is never called unusual."""
MIN_SPREADS = 4
MIN_RELATIVE_SPREAD = 0.125
"""With MIN_SPREADS: however steady a metric was, it must move by half."""
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Deviation:
    metric: Metric
    usual: float
    now: float
    spreads: float
    """The distance from the median, in robust standard deviations."""


def find_deviations(window: Window) -> list[Deviation] | None:
    """Largest first. None when there is no baseline yet."""
    before = _series(read_metrics(window.history, window.since - BASELINE_SECONDS, window.since, BASELINE_READINGS))
    before = {metric: values for metric, values in before.items() if len(values) >= WARM_UP_READINGS}
    if not before:
        return None
    deviations = []
    for metric, values in _series(window.readings).items():
        if metric not in before:
            continue
        usual = statistics.median(before[metric])
        spread = max(
            MAD_TO_SIGMA * statistics.median(abs(value - usual) for value in before[metric]),
            MIN_RELATIVE_SPREAD * usual,
            metric.noise_floor / MIN_SPREADS,
        )
        # The window begins before the onset, so its median would hide the anomaly, and its extreme may be one spike.
        by_distance = sorted(values, key=lambda value: -abs(value - usual))
        now = by_distance[min(len(values) // 10, 3)]
        if abs(now - usual) >= MIN_SPREADS * spread:
            deviations.append(Deviation(metric, usual, now, abs(now - usual) / spread))
    return sorted(deviations, key=lambda deviation: -deviation.spreads)


def _series(readings: list[tuple[float, Reading]]) -> dict[Metric, list[float]]:
    """Where a metric has several objects, the worst value is used."""
    worst: dict[Metric, dict[float, float]] = defaultdict(dict)
    for at, reading in readings:
        worst[reading.metric][at] = max(reading.value, worst[reading.metric].get(at, reading.value))
    return {metric: list(values.values()) for metric, values in worst.items()}
