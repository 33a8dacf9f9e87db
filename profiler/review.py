"""A summary of a past window: its load, blockers, changes and gaps, and the periods that had a problem."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, pairwise
from statistics import fmean

from monitor.alerting.rules import Rule
from monitor.artifacts import Artifact
from monitor.collectors.base import Target
from monitor.collectors.definitions import definition_changes
from monitor.collectors.prometheus import PrometheusCollector
from monitor.collectors.sessions import SessionCollector
from monitor.collectors.settings import TUNED_SETTINGS
from monitor.history.store import History
from monitor.signals import Metric
from monitor.sql.redaction import shown_sql
from monitor.workload.sessions import SESSIONS, Session
from monitor.workload.statements import STATEMENTS, counted_seconds, identify_statements
from profiler.owners import Owner, owner_of
from profiler.symptoms.detection import Symptom, find_symptoms
from profiler.window import MAX_READINGS, Window, read_metrics

DAY_SECONDS = 86400
MAX_SAMPLES = 2000
TOP_COUNT = 8
MAX_PERIODS = 4
BEFORE_ONSET_SECONDS = 15
GAP_INTERVALS = 5
MIN_BLOCKED_SECONDS = 1


@dataclass(frozen=True)
class Load:
    """In sessions at work, on average over the time that was recorded."""

    name: str
    sessions: float
    day_before: float | None
    """None where those hours were not recorded."""
    text: str = ""


@dataclass(frozen=True)
class Level:
    metric: Metric
    mean: float
    peak: float
    day_before: float | None
    """The mean."""


@dataclass(frozen=True)
class Blocker:
    artifact: str
    at: datetime
    seconds: float
    waiters: int
    owner: Owner | None


@dataclass(frozen=True)
class Event:
    at: datetime
    text: str


@dataclass(frozen=True)
class Review:
    since: datetime
    until: datetime
    total: Load | None
    """None when nothing was recorded."""
    by_wait: tuple[Load, ...]
    by_query: tuple[Load, ...]
    by_client: tuple[Load, ...]
    blockers: tuple[Blocker, ...]
    changes: tuple[Event, ...]
    gaps: tuple[tuple[datetime, datetime], ...]
    from_prometheus: tuple[Level, ...] = ()
    """Of the gaps, and of a remote host."""

    @property
    def has_figures(self) -> bool:
        return self.total is not None or bool(self.from_prometheus)


@dataclass(frozen=True)
class _Averages:
    waits: dict[str, float]
    clients: dict[str, float]
    queries: dict[str, float]
    texts: dict[str, str]


def _moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def review_window(target: Target, since: float, until: float) -> Review:
    history = target.history
    now, before = _averages(target, since, until)

    def top(field: str) -> tuple[Load, ...]:
        """Includes what ran only the day before."""
        if now is None:
            return ()
        own, earlier = getattr(now, field), getattr(before, field, None)
        texts = (before.texts if before else {}) | now.texts
        larger = {name: max(own.get(name, 0), (earlier or {}).get(name, 0)) for name in own | (earlier or {})}
        return tuple(
            Load(
                name,
                own.get(name, 0),
                None if earlier is None else earlier.get(name, 0),
                shown_sql(texts.get(name, "")),
            )
            for name in sorted(larger, key=lambda name: -larger[name])[:TOP_COUNT]
        )

    total = Load("all", sum(now.waits.values()), sum(before.waits.values()) if before else None) if now else None
    times = [since, *history.times(SESSIONS, since, until), until]
    longest_pause = GAP_INTERVALS * target.intervals.sessions_interval
    gaps = tuple((_moment(start), _moment(end)) for start, end in pairwise(times) if end - start > longest_pause)
    loads = top("waits"), top("queries"), top("clients")
    changes = sorted(_changes(target, since, until), key=lambda event: event.at)
    blockers, levels = _blockers(history, since, until), _levels(history, since, until)
    return Review(_moment(since), _moment(until), total, *loads, blockers, tuple(changes), gaps, levels)


def _levels(history: History, since: float, until: float) -> tuple[Level, ...]:
    now: dict[Metric, list[float]] = defaultdict(list)
    for _, readings in history.read(PrometheusCollector.stream(), since, until, at_most=MAX_READINGS):
        for reading in readings:
            now[reading.metric].append(reading.value)
    before: dict[Metric, list[float]] = defaultdict(list)
    for _, reading in read_metrics(history, since - DAY_SECONDS, until - DAY_SECONDS, MAX_READINGS, only=now.keys()):
        before[reading.metric].append(reading.value)
    return tuple(
        Level(metric, fmean(values), max(values), fmean(before[metric]) if before[metric] else None)
        for metric, values in now.items()
        if any(values) or metric is Metric.SERVER_UP
    )


def _averages(target: Target, since: float, until: float) -> list[_Averages | None]:
    """For the window and for the day before. All figures come from the same samples, so the parts add up."""
    history, home = target.history, target.home_database
    spans = (since, until), (since - DAY_SECONDS, until - DAY_SECONDS)
    samples = [[one for _, one in history.read(SESSIONS, *span, at_most=MAX_SAMPLES)] for span in spans]
    slices = [[one for _, one in history.read(STATEMENTS, *span, at_most=MAX_READINGS)] for span in spans]
    active = [
        [s for one in day for s in one.sessions if s.is_active and s.is_client and not s.is_own] for day in samples
    ]
    statements = identify_statements(history, chain(*active), [*chain(*slices)], since)

    def averages(sessions: list[Session], count: int, counted: Iterable[Artifact]) -> _Averages:
        def mean(names: Iterable[str]) -> dict[str, float]:
            return {name: seen / count for name, seen in Counter(names).items()}

        ran = [(statements.of(session), session.query) for session in sessions if session.query_key]
        # A statement too brief to be sampled is listed after the others, in the order of its counted time.
        texts = dict.fromkeys(counted, "") | dict(ran)
        stored = history.texts({query.name for query in texts})
        shown = {query.id_from(home): stored.get(query.name, text) for query, text in texts.items()}
        queries = dict.fromkeys(shown, 0.0) | mean(query.id_from(home) for query, _ in ran)
        return _Averages(mean(s.wait for s in sessions), mean(s.client for s in sessions), queries, shown)

    return [
        averages(sessions, len(day), counted_seconds(counters)) if day else None
        for sessions, day, counters in zip(active, samples, slices, strict=True)
    ]


def _blockers(history: History, since: float, until: float) -> tuple[Blocker, ...]:
    worst: dict[Artifact, tuple[float, float]] = {}
    for at, readings in history.read(SessionCollector.stream(), since, until):
        for reading in readings:
            if reading.metric is Metric.LOCK_QUEUE and reading.subject and reading.value >= MIN_BLOCKED_SECONDS:
                worst[reading.subject] = max((reading.value, at), worst.get(reading.subject, (0, 0)))
    blockers = []
    for holder, (seconds, at) in sorted(worst.items(), key=lambda item: item[1], reverse=True)[:TOP_COUNT]:
        window = Window(history, at - seconds, at)
        waiters = len(window.queues[holder].worst.waiters) if holder in window.queues else 0
        blockers.append(Blocker(holder.id, _moment(at - seconds), seconds, waiters, owner_of(window, holder)))
    return tuple(sorted(blockers, key=lambda blocker: blocker.at))


def _changes(target: Target, since: float, until: float) -> Iterator[Event]:
    for one in target.history.changes(TUNED_SETTINGS, since, until):
        yield Event(_moment(one.at), f"{one.name} went from {one.old or 'its default'} to {one.new or 'its default'}")
    for database in target.facts.databases if target.facts else [target.home_database]:
        for change in definition_changes(target.history, database, since, until):
            yield Event(_moment(change.at), f"{change.artifact.id_from(target.home_database)} was {change.verb}")


def problem_periods(history: History, since: float, until: float, rules: Sequence[Rule]) -> list[Window]:
    """The worst last. Five bad minutes would vanish in a night's averages, so each is diagnosed on its own."""
    found: dict[tuple[str, Artifact | None], Symptom] = {}
    for start in range(math.floor(since), math.ceil(until), MAX_READINGS):
        for symptom in find_symptoms(Window(history, max(start, since), min(start + MAX_READINGS, until)), rules):
            known = found.setdefault((symptom.rule, symptom.subject), symptom)
            if symptom.last_at - symptom.began_at > known.last_at - known.began_at:
                found[symptom.rule, symptom.subject] = symptom
    by_name = {rule.name: rule for rule in rules}

    def badness(symptom: Symptom) -> tuple[bool, bool, float]:
        rule, lasted = by_name[symptom.rule], symptom.last_at - symptom.began_at
        return lasted >= rule.hold, rule.severity == "critical", lasted

    periods: list[Window] = []
    for symptom in sorted(found.values(), key=badness, reverse=True):
        began = max(since, symptom.began_at - BEFORE_ONSET_SECONDS, symptom.last_at - MAX_READINGS)
        if not any(other.since <= symptom.last_at <= other.until for other in periods):
            periods.append(Window(history, began, min(until, symptom.last_at + 1)))
    return periods[:MAX_PERIODS][::-1]
