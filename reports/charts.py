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
_FLAG_TITLES = {
    Metric.SERVER_UP: "The server answers",
    Metric.POOLER_DOWN: "A pooler is down",
    Metric.POOLER_OUT_OF_FILES: "A pooler has run out of file descriptors",
    Metric.POOL_PAUSED: "A pool is paused or disabled",
    Metric.BACKUP_BROKEN: "The backups cannot be relied on",
    Metric.INVALID_INDEXES: "An index is invalid",
    Metric.SUBSCRIPTION_STUCK: "A subscription is stuck",
    Metric.JUST_PROMOTED: "The server has just been promoted",
    Metric.CRASHES: "The server has just crashed",
    Metric.OOM_KILLED: "The OOM killer has just killed a process",
    Metric.FILES_EXHAUSTED: "File handles have run out",
    Metric.SHARED_MEMORY_FULL: "/dev/shm has just run out of room",
    Metric.CORRUPTION: "The server has just reported damaged data",
    Metric.CHECK_FAILED: "A data check fails",
    Metric.CHECK_WARNED: "A dbt test warns",
    Metric.CHECK_BROKEN: "A data check cannot run",
    Metric.TABLE_ANOMALY: "A watched table is not as usual",
    Metric.DBT_FAILED: "A dbt node failed in the last run",
    Metric.FAILED_LOADS: "A load has just failed",
}
_SHORTER_TITLES = {
    Metric.STATEMENT_SLOWDOWN: "How many times slower a query is than before",
    Metric.RUNNING_OUT: "Share of the remaining room that is used each day",
}
_SHOWN_WITH = {Metric.POOL_WAIT: (Metric.POOL_WAITERS, Metric.POOL_USED), Metric.BACKUP_OVERDUE: (Metric.BACKUP_AGE,)}


def is_flag(metric: Metric) -> bool:
    return metric in _FLAG_TITLES


def title_of_metric(metric: Metric) -> str:
    return (_FLAG_TITLES | _SHORTER_TITLES).get(metric, metric.meaning)


def series_of(incident: Incident, history: History, now: float) -> list[Series]:
    """The incident's own, with what has been recorded since."""
    if (described := incident.description) is None:
        return incident.charts
    metrics = [
        *(symptom.metric for symptom in described.symptoms),
        *(metric for symptom in described.symptoms for metric in _SHOWN_WITH.get(symptom.metric, ())),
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
    moments: list[tuple[float, str]]

    @property
    def runs(self) -> list[list[tuple[float, float]]]:
        """The points, broken where nothing was recorded."""
        steps = [later[0] - earlier[0] for earlier, later in pairwise(self.series.points)]
        longest = GAP_INTERVALS * max(statistics.median(steps), 3)
        runs = [[self.series.points[0]]]
        for step, point in zip(steps, self.series.points[1:], strict=True):
            if step > longest:
                runs.append([])
            runs[-1].append(point)
        return runs

    @property
    def lines(self) -> list[list[tuple[float, float]]]:
        return [[(self._place(at), value / (self.series.peak or 1)) for at, value in run] for run in self.runs]

    @property
    def marks(self) -> list[tuple[float, str]]:
        return [(self._place(at), label) for at, label in self.moments]

    def _place(self, at: float) -> float:
        return min(1, max(0, (at - self.since.timestamp()) / (self.until - self.since).total_seconds()))

    @property
    def caption(self) -> str:
        if is_flag(self.series.metric):
            return f"{'yes' if self.series.points[-1][1] else 'no'} at the last reading"
        show = self.series.metric.show
        return f"peak {show(self.series.peak)}, last {show(self.series.points[-1][1])}"


def charts_of(incident: Incident) -> list[Chart]:
    """All on one axis of time."""
    drawn = [series for series in incident.charts if len(series.points) > 1]
    if not drawn:
        return []
    since, until = min(one.points[0][0] for one in drawn), max(one.points[-1][0] for one in drawn)
    moments = [(at, label if at >= since - 1 else f"{label} earlier") for at, label in _moments(incident)]
    return [
        Chart(one, datetime.fromtimestamp(since, UTC), datetime.fromtimestamp(until, UTC), moments) for one in drawn
    ]


def _moments(incident: Incident) -> Iterator[tuple[float, str]]:
    if incident.causes or (incident.description and incident.description.symptoms):
        yield onset_of(incident).timestamp(), "onset"
    for fix in incident.fixes:
        if at := fix.applied_at or (fix.finished_at if fix.is_foreign else None):
            yield at.timestamp(), "fix"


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
