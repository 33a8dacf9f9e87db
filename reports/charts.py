"""Which metrics an incident's charts show, and where their points and marks go."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from monitor.history.store import History
from monitor.signals import Metric
from profiler.baselines.series import Series, read_series
from reports.incident import Incident
from reports.timeline import onset_of

MAX_CHARTS = 4
LEAD_SECONDS, LONGEST_LEAD_SECONDS = 120, 900
GAP_INTERVALS = 5
TEXT_COLUMNS = 36
"""As many as a phone shows."""
_BARS = "▁▂▃▄▅▆▇█"


def series_of(incident: Incident, history: History, now: float) -> list[Series]:
    """The incident's own, with what has been recorded since."""
    if (described := incident.description) is None:
        return incident.charts
    metrics = [
        *(symptom.metric for symptom in described.symptoms),
        *described.asked_metrics(),
        *(deviation.metric for deviation in described.deviations[:2]),
    ]
    metrics = [*list(dict.fromkeys(metrics))[: MAX_CHARTS - 1], Metric.ACTIVE_SESSIONS]
    if incident.review:
        since, until = incident.review.since.timestamp(), incident.review.until.timestamp()
    else:
        began = max(onset_of(incident).timestamp(), incident.opened_at.timestamp() - LONGEST_LEAD_SECONDS)
        ended = incident.diagnosed_at if incident.status in ("healthy", "failed") else incident.resolved_at
        since, until = began - LEAD_SECONDS, min(now, ended.timestamp() + LEAD_SECONDS) if ended else now
    return read_series(history, metrics, since, until, incident.charts)


@dataclass(frozen=True)
class Chart:
    """Places are shares of the width and the height, from the left and from the bottom."""

    series: Series
    since: datetime
    until: datetime
    lines: list[list[tuple[float, float]]]
    """Broken where nothing was recorded."""
    marks: list[tuple[float, str]]

    @property
    def caption(self) -> str:
        show = self.series.metric.show
        return f"peak {show(self.series.peak)}, last {show(self.series.points[-1][1])}"


def charts_of(incident: Incident) -> list[Chart]:
    """All on one axis of time."""
    drawn = [series for series in incident.charts if len(series.points) > 1]
    if not drawn:
        return []
    since, until = min(one.points[0][0] for one in drawn), max(one.points[-1][0] for one in drawn)

    def place(at: float) -> float:
        return min(1, max(0, (at - since) / (until - since)))

    marks = [(place(at), label if at >= since - 1 else f"{label} earlier") for at, label in _moments(incident)]
    times = datetime.fromtimestamp(since, UTC), datetime.fromtimestamp(until, UTC)
    return [
        Chart(one, *times, [[(place(at), value / (one.peak or 1)) for at, value in run] for run in _runs(one)], marks)
        for one in drawn
    ]


def _moments(incident: Incident) -> Iterator[tuple[float, str]]:
    if incident.causes or (incident.description and incident.description.symptoms):
        yield onset_of(incident).timestamp(), "onset"
    for fix in incident.fixes:
        if at := fix.applied_at or (fix.finished_at if fix.is_foreign else None):
            yield at.timestamp(), "fix"


def _runs(series: Series) -> list[list[tuple[float, float]]]:
    steps = [later[0] - earlier[0] for earlier, later in pairwise(series.points)]
    longest = GAP_INTERVALS * max(statistics.median(steps), 3)
    runs = [[series.points[0]]]
    for step, point in zip(steps, series.points[1:], strict=True):
        if step > longest:
            runs.append([])
        runs[-1].append(point)
    return runs


def as_text_lines(charts: list[Chart]) -> Iterator[str]:
    for chart in charts:
        yield from (f"{chart.series.metric}", f"  {chart.caption}", _bars(chart), "")
    for x, label in sorted(charts[0].marks):
        column = _column(x)
        yield f"{' ' * column}^ {label}" if column < TEXT_COLUMNS / 2 else f"{label} ^".rjust(column + 1)
    since, until = f"{charts[0].since:%H:%M:%S}", f"{charts[0].until:%H:%M:%S} UTC"
    yield since + until.rjust(TEXT_COLUMNS - len(since))


def _column(x: float) -> int:
    return round(x * (TEXT_COLUMNS - 1))


def _bars(chart: Chart) -> str:
    heights: dict[int, float] = {}
    for line in chart.lines:
        # A rate is of the time since the reading before.
        for (start, _), (end, height) in pairwise([line[0], *line]):
            for column in range(min(_column(start) + 1, _column(end)), _column(end) + 1):
                heights[column] = max(height, heights.get(column, 0))
    bars = (_BARS[round(heights[one] * (len(_BARS) - 1))] if one in heights else " " for one in range(TEXT_COLUMNS))
    return "".join(bars).rstrip()
