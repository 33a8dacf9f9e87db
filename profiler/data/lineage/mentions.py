"""Finds the relations, columns and period that a user's report mentions. None of its text becomes SQL."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from monitor.data.checks import Check
from profiler.data.lineage.columns import Lineage
from profiler.data.lineage.datasets import Dataset, Field, Listed
from profiler.data.lineage.naming import looks_like_a_key, subject_words, words_of

MAX_CANDIDATES, MAX_OUTPUTS = 6, 2
NEARLY = 0.75

_ABOUT_SPEED = re.compile(r"\b(slow|latenc|time.?out|timing out|hang|stuck|lock|cpu|disk|connect|crash)", re.IGNORECASE)
_ABOUT_DATA = re.compile(
    r"\b(wrong|incorrect|missing|doubl|twice|duplicate|too (high|low|many|few|large|small)|mismatch|match|stale|null"
    r"|empty|differ|total|figure|number)",
    re.IGNORECASE,
)
_DAY = re.compile(r"\b(\d{4})-(\d\d)-(\d\d)\b")
_MONTH = re.compile(rf"\b({'|'.join(calendar.month_name[1:])})\b")
_OPEN_ENDED = re.compile(r"\b(since|after|from|starting|before|until|compared|than)\b", re.IGNORECASE)
_FILLERS = {"by", "per", "of", "the", "at", "on", "in", "is", "to", "for", "and", "day", "date", "name", "value"}


@dataclass(frozen=True)
class ReportedOutput:
    dataset: Dataset
    named: tuple[str, ...]
    """The columns that the report names."""
    check: Check
    """A query for its row counts and sums by period. It cannot fail; a trial only looks for a difference in it."""


def reported_outputs(lineage: Lineage, report: str) -> list[ReportedOutput]:
    if _ABOUT_SPEED.search(report) and not _ABOUT_DATA.search(report):
        return []
    said = set(words_of(report)) - _FILLERS
    scores = {one.name: score for one in lineage.listing if (score := _score(one, report, said))}
    best = sorted((name for name in scores if scores[name] >= NEARLY * max(scores.values())), key=lambda n: -scores[n])
    candidates = best[:MAX_CANDIDATES]
    # People see the end of a pipeline, though they may also name what feeds it.
    feeding = {name for one in candidates for name in lineage.upstream((), [one]).relations if name != one}
    return [_output(lineage, lineage.dataset(name), report, said) for name in candidates if name not in feeding][
        :MAX_OUTPUTS
    ]


def _is_said(column: str, said: set[str]) -> bool:
    words = set(words_of(column)) - _FILLERS
    return bool(words) and 2 * len(words & said) >= len(words) and not looks_like_a_key(column)


def _is_spelled(name: str, report: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", report, re.IGNORECASE))


def _score(relation: Listed, report: str, said: set[str]) -> float:
    words = set(subject_words(relation.bare_name)) - _FILLERS
    heard, has_column = len(words & said), any(_is_said(column, said) for column in relation.columns)
    is_spelled = len(words_of(relation.bare_name)) > 1 and _is_spelled(relation.bare_name, report)
    is_derived = relation.kind in "vm"
    if not (
        is_spelled or relation.name in report or (words and 2 * heard >= len(words)) or (has_column and is_derived)
    ):
        return 0
    return (
        5 * bool(is_spelled or relation.name in report)
        + heard * heard / max(1, len(words))
        + 0.7 * has_column
        + 0.5 * is_derived
    )


def _output(lineage: Lineage, dataset: Dataset, report: str, said: set[str]) -> ReportedOutput:
    own_words = set(words_of(dataset.bare_name)) if dataset.bare_name in report else set()
    named = [field for field in dataset.fields if field.family != "time" and _is_said(field.name, said - own_words)]
    measures = [field for field in dataset.fields if field.is_numeric and not looks_like_a_key(field.name)]
    # A key's words are common ones, so only its exact name counts.
    spelled = [field for field in dataset.fields if "_" in field.name and _is_spelled(field.name, report)]
    named += [field for field in spelled if field not in named and looks_like_a_key(field.name)]
    is_precise = any(field.is_numeric or field in spelled for field in named)
    shown = named if is_precise else [*named, *measures]
    period = next((field for field in dataset.fields if field.family == "time"), None)
    totals = [
        f"round(sum({f.quoted}::numeric), 4)" if f.is_numeric else f"sum(hashtext({f.quoted}::text))" for f in shown
    ]
    day = f"{period.quoted}::date" if period else "NULL::date"
    query = f"SELECT {', '.join([day, 'count(*)', *totals])} FROM {dataset.name}{_within(period, report)} GROUP BY 1"
    check = Check(dataset.name, lineage.database, query, lineage.target.data.check_timeout)
    return ReportedOutput(dataset, tuple(field.name for field in named), check)


def _within(period: Field | None, report: str) -> str:
    """Only a period that is named outright narrows the search."""
    days = []
    for found in _DAY.findall(report):
        with suppress(ValueError):
            days.append(date(*map(int, found)))
    months = [list(calendar.month_name).index(name) for name in _MONTH.findall(report)]
    if period is None or (_OPEN_ENDED.search(report) and len(days) < 2):
        return ""
    if days:
        return f" WHERE {period.quoted}::date BETWEEN '{min(days)}' AND '{max(days)}'"
    return f" WHERE extract(month FROM {period.quoted}) IN ({', '.join(map(str, months))})" if months else ""
