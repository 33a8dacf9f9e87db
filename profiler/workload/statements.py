"""The statements of a period, the heaviest first, and those that got slower after a moment."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.statements import Cumulative
from monitor.db.transactions import OWN_MARK
from monitor.errors import UsageError
from monitor.history.store import History
from monitor.history.summaries import ceil_to, floor_to
from monitor.host.server_size import PAGE_BYTES
from monitor.rollups.activity import ACTIVITY, FOLDED
from monitor.rollups.statements import STATEMENT_TOTALS
from monitor.workload.statement_totals import OTHERS, Counts, StatementTotals
from monitor.workload.statements import STATEMENTS
from profiler.workload.activity import seconds_by
from profiler.workload.periods import DAY_SECONDS, HOUR_SECONDS, Period, moment_of
from profiler.workload.texts import listed_text, listed_texts

DEFAULT_LIMIT, MAX_LIMIT = 50, 10_000
SIDE_LIST_LENGTH = 10
UNFINISHED_SECONDS = 5
"""Sampled for this long and never counted, a statement is still running, or fails."""
SLOWER_FACTOR, NOTABLE_LOSS_SHARE = 1.5, 0.001
"""A statement is called slower from this factor on, if it has lost this share of all statements' time."""
FAR_SLOWER_FACTOR, FAR_SLOWER_SECONDS = 10, 0.005
"""With both, it is called slower however seldom it runs."""
NEW_AFTER_SECONDS = 8 * DAY_SECONDS
"""So that a weekly job is not called new."""
MIXED_FACTOR = 2
LATELY_SHARE, LATELY_SECONDS = 0.1, 20


class Figures(BaseModel):
    """Only the time is known of a statement that was sampled and not counted."""

    calls: int | None = None
    mean_ms: float | None = None
    total_ms: float
    rows: int | None = None
    blocks: int | None = None
    blocks_read: int | None = None
    temp_bytes: int | None = None
    wal_bytes: int | None = None
    io_ms: float | None = None


class Statement(Figures):
    object: str
    database: str | None
    text: str
    """Empty where it was not recorded."""
    share: float


class StatementList(BaseModel):
    since: datetime | None
    until: datetime
    source: Literal["counters", "samples", "counters_since_reset"]
    recorded_seconds: float | None
    statements: list[Statement]
    others: Figures
    """With `statements`, it makes `total`."""
    total: Figures
    unfinished: list[Statement] = []


class ComparedStatement(Statement):
    before: Figures | None
    """None for a new one."""
    lost_ms: float
    """What its calls took beyond their earlier mean."""
    latest_mean_ms: float | None
    is_slower: bool


class Comparison(BaseModel):
    around: datetime
    since: datetime
    until: datetime
    recorded_seconds_before: float
    recorded_seconds: float
    statements: list[ComparedStatement]
    new: list[ComparedStatement]


def figures_of(counts: Counts) -> dict[str, Any]:
    return {
        "calls": round(counts.calls),
        "mean_ms": round(1000 * counts.seconds / counts.calls, 6) if counts.calls else 0,
        "total_ms": round(1000 * counts.seconds, 3),
        "rows": round(counts.rows),
        "blocks": round(counts.blocks),
        "blocks_read": round(counts.blocks_read),
        "temp_bytes": round(counts.temp_blocks * PAGE_BYTES),
        "wal_bytes": round(counts.wal_bytes),
        "io_ms": round(1000 * counts.io_seconds, 3),
    }


def applications_totals(history: History, since: float, until: float) -> StatementTotals:
    """Without our own statements, which are recorded until their text has been read."""
    totals = STATEMENT_TOTALS.total(history, since, until)
    return totals.without(map(int, history.keys_of_texts_with(OWN_MARK, map(str, totals.ids))))


def _named(counted: Mapping[Artifact, Counts]) -> dict[Artifact, Counts]:
    return {query: counts for query, counts in counted.items() if query.name != str(OTHERS)}


def _names(query: Artifact, texts: Mapping[str, str]) -> dict[str, Any]:
    return {"object": query.id, "database": query.database, "text": texts.get(query.name, "")}


def list_statements(
    history: History, asked: Period, limit: int = DEFAULT_LIMIT, database: str | None = None
) -> StatementList:
    period = asked.as_kept(STATEMENT_TOTALS, history)
    totals = applications_totals(history, period.since, period.until).of(database)
    activity = ACTIVITY.total(history, *ACTIVITY.widened(history, period.since, period.until))
    sampled = {
        Artifact(ArtifactType.QUERY, key, where): seconds
        for (key, where), seconds in seconds_by(activity, "statement").most_common()
        if database in (None, where)
    }
    if not totals.seconds:
        listed = _sampled(history, sampled, limit)
        whole = 1000 * sum(sampled.values())
        return StatementList(
            **period.moments,
            source="samples",
            recorded_seconds=activity.seconds,
            statements=listed,
            others=Figures(total_ms=max(0, whole - sum(one.total_ms for one in listed))),
            total=Figures(total_ms=whole),
        )
    counted = totals.by_statement()
    heaviest = dict(islice(_named(counted).items(), limit))
    uncounted = {query: s for query, s in sampled.items() if s >= UNFINISHED_SECONDS and query not in counted}
    return StatementList(
        **period.moments,
        source="counters",
        recorded_seconds=totals.seconds,
        **_adding_up(totals.total(), heaviest, listed_texts(history, (query.name for query in heaviest))),
        unfinished=_sampled(history, uncounted, SIDE_LIST_LENGTH, sum(sampled.values())),
    )


def list_since_reset(cumulative: Cumulative, now: float, limit: int, database: str | None = None) -> StatementList:
    totals = cumulative.totals.of(database)
    heaviest = dict(islice(totals.by_statement().items(), limit))
    texts = {query.name: listed_text(cumulative.texts.get(query.name, "")) for query in heaviest}
    return StatementList(
        since=moment_of(cumulative.reset_at) if cumulative.reset_at else None,
        until=moment_of(now),
        source="counters_since_reset",
        recorded_seconds=None,
        **_adding_up(totals.total(), heaviest, texts),
    )


def _adding_up(total: Counts, listed: Mapping[Artifact, Counts], texts: Mapping[str, str]) -> dict[str, Any]:
    rest = Counts._make(max(0, whole - sum(parts)) for whole, *parts in zip(total, *listed.values(), strict=True))
    statements = [
        Statement(**_names(query, texts), **figures_of(counts), share=counts.seconds / (total.seconds or 1))
        for query, counts in listed.items()
    ]
    return {"statements": statements, "others": Figures(**figures_of(rest)), "total": Figures(**figures_of(total))}


def _sampled(history: History, spent: Mapping[Artifact, float], limit: int, whole: float = 0) -> list[Statement]:
    heaviest = [query for query, seconds in spent.items() if seconds and query.name not in (FOLDED, "")][:limit]
    texts, whole = listed_texts(history, (query.name for query in heaviest)), whole or sum(spent.values())
    return [
        Statement(**_names(query, texts), total_ms=round(1000 * spent[query], 3), share=spent[query] / whole)
        for query in heaviest
    ]


@dataclass(frozen=True)
class _Change:
    after: Counts
    before: Counts | None

    @property
    def lost_seconds(self) -> float:
        return self.after.seconds - self.after.calls * _mean(self.before) if self.before else 0

    def is_slower(self, seconds_of_all: float) -> bool:
        if self.before is None:
            return False
        mean, earlier = _mean(self.after), _mean(self.before)
        matters = mean >= SLOWER_FACTOR * earlier and self.lost_seconds >= NOTABLE_LOSS_SHARE * seconds_of_all
        return matters or mean >= max(FAR_SLOWER_FACTOR * earlier, FAR_SLOWER_SECONDS)


def _mean(counts: Counts) -> float:
    return counts.seconds / (counts.calls or 1)


def compare_statements(
    history: History, after: Period, since: float | None = None, limit: int = DEFAULT_LIMIT, database: str | None = None
) -> Comparison:
    """With the time before it: from `since`, or else as long, and at least an hour."""
    if since is not None and since >= after.since:
        raise UsageError("The time to compare with must begin before the moment: give an earlier since.")
    moment, until = STATEMENT_TOTALS.widened(history, after.since, after.until)
    start = moment - max(until - moment, HOUR_SECONDS) if since is None else since
    start = Period(start, moment).as_kept(STATEMENT_TOTALS, history).since

    def counted(since: float, until: float) -> tuple[float, dict[Artifact, Counts]]:
        totals = applications_totals(history, *STATEMENT_TOTALS.widened(history, since, until)).of(database)
        return totals.seconds, {query: own for query, own in _named(totals.by_statement()).items() if own.calls}

    step = STATEMENT_TOTALS.finest_step(history, after.since)
    clean = min(until, ceil_to(after.since, step) if step else history.first_time(STATEMENTS, moment) or until)
    (mixed_seconds, mixed), (later_seconds, later) = counted(moment, clean), counted(clean, until)
    seconds_before, before = counted(start, moment)
    now = _without_mixed_step(mixed, later)
    if since is None and now.keys() - before.keys():
        before = counted(floor_to(start - NEW_AFTER_SECONDS, DAY_SECONDS), start)[1] | before
    _, latest = counted(max(clean, until - max(LATELY_SECONDS, LATELY_SHARE * (until - moment))), until)
    changes = {query: _Change(counts, before.get(query)) for query, counts in now.items()}
    ranked = sorted(changes, key=lambda query: (-changes[query].lost_seconds, -now[query].seconds))
    new = [query for query in ranked if query not in before and seconds_before][:SIDE_LIST_LENGTH]
    whole = sum(counts.seconds for counts in now.values()) or math.inf
    # The noise of heavy statements must not push a real slowdown off the list.
    chosen = set(sorted(ranked, key=lambda query: not changes[query].is_slower(whole))[:limit])
    listed = [query for query in ranked if query in chosen]
    texts = listed_texts(history, (query.name for query in (*listed, *new)))

    def compared(query: Artifact) -> ComparedStatement:
        change = changes[query]
        return ComparedStatement(
            **_names(query, texts),
            **figures_of(change.after),
            share=change.after.seconds / whole,
            before=change.before and Figures(**figures_of(change.before)),
            lost_ms=round(1000 * change.lost_seconds, 3),
            latest_mean_ms=figures_of(latest[query])["mean_ms"] if query in latest else None,
            is_slower=change.is_slower(whole),
        )

    return Comparison(
        around=moment_of(moment),
        **replace(after, since=start, until=until).moments,
        recorded_seconds_before=seconds_before,
        recorded_seconds=mixed_seconds + later_seconds,
        statements=list(map(compared, listed)),
        new=list(map(compared, new)),
    )


def _without_mixed_step(mixed: Mapping[Artifact, Counts], later: Mapping[Artifact, Counts]) -> dict[Artifact, Counts]:
    """The step in which the moment lies has calls from before it. Thousands of fast ones would hide the slow ones."""
    found = dict(mixed) | dict(later)
    for query in mixed.keys() & later.keys():
        if MIXED_FACTOR * _mean(mixed[query]) >= _mean(later[query]):
            found[query] = Counts._make(map(sum, zip(mixed[query], later[query], strict=True)))
    return found
