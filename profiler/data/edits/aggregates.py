"""Aggregates, groupings and arithmetic that add up the wrong thing."""

from collections.abc import Iterator
from itertools import pairwise

from sqlglot import exp

from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Evidence, Suspicion
from profiler.data.edits.editable import Edit, EditableQuery, output_name
from profiler.data.lineage.naming import looks_like_a_key, words_of
from profiler.data.lineage.parsing import Replacement, bare

_WORDS = {
    "avg": {"avg", "average", "mean"},
    "max": {"max", "maximum", "highest", "latest", "last", "peak", "largest"},
    "min": {"min", "minimum", "lowest", "earliest", "first", "smallest"},
    "count": {"count", "cnt", "n", "num", "number"},
    "sum": {"sum", "total", "revenue", "sale", "spend", "gross", "net"},
}
_ACROSS_ROWS = {"running", "rolling", "moving", "cum", "cumulative", "balance", "ytd", "mtd", "share"}
_DISTINCT_DOUBT = "DISTINCT can hide rows that should not be there"


def aggregate_edits(editable: EditableQuery, grade: Evidence) -> Iterator[Suspicion]:
    for call in editable.find(exp.Sum, exp.Avg, exp.Max, exp.Min, exp.Count):
        yield from _call_edits(editable, call, grade)
    if grade is Evidence.WEAK:
        yield from _grouping_edits(editable)
        yield from _sign_edits(editable)
        yield from _window_edits(editable)


def _call_edits(editable: EditableQuery, call: exp.AggFunc, grade: Evidence) -> Iterator[Suspicion]:
    name, own = output_name(call), call.key
    is_distinct = isinstance(call.this, exp.Distinct)
    value = call.this.expressions[0] if is_distinct else call.this
    if not name or value is None or (argument := editable.parsed.text_of(value)) is None:
        return

    def calling(text: str) -> tuple[str, Edit]:
        return f"{text.partition('(')[0]}() in its place" if not text.startswith(
            own
        ) else "its argument changed", editable.swap(call, text)

    said = set(words_of(name)) - {word for column in value.find_all(exp.Column) for word in words_of(column.name)}
    meant = next((function for function, words in _WORDS.items() if words & set(words_of(name))), None)
    is_rolled_up = own == "sum" and (meant == "count" or not said)
    is_contradicted = (
        meant is not None
        and not _WORDS[own] & set(words_of(name))
        and not is_rolled_up
        and not isinstance(value, exp.Star)
    )
    what = f"computes {name} with {own}({'DISTINCT …' if is_distinct else ''})"
    if grade is Evidence.STRONG:
        if is_distinct and own in ("sum", "avg"):
            edit = ("DISTINCT left out", editable.swap(call, f"{own}({argument})"))
            yield editable.suspicion(Flaw.AGGREGATE, grade, what, [edit], prior=0.8, is_known=True)
        elif is_contradicted:
            edits = [calling(f"{meant}({argument})")]
            yield editable.suspicion(
                Flaw.AGGREGATE,
                grade,
                what,
                edits,
                prior=0.7,
                is_known=own != "sum" and meant == "sum" and "total" in said,
            )
        return
    others = [] if isinstance(value, exp.Star) else [f for f in ("sum", "avg", "max", "min", "count") if f != own]
    edits = [calling(f"{function}({argument})") for function in others]
    if own == "count" and not isinstance(value, exp.Star):
        edits.insert(0, ("every row counted", editable.swap(call, "count(*)")))
    # Of two views that a check compares, the one that sums is seldom the one at fault.
    yield editable.suspicion(Flaw.AGGREGATE, grade, what, edits, prior=0.2 if own == "sum" or meant == own else 0.55)
    if own == "count" and not is_distinct and (select := call.parent_select):
        sources = editable.parsed.sources_of(select).items()
        keys = [
            editable.spelled(a, n) for a, source in sources for n in editable.columns_in(source) if looks_like_a_key(n)
        ]
        counted = keys[:6] if isinstance(value, exp.Star) else [argument]
        edits = [(f"each {key} counted once", editable.swap(call, f"count(DISTINCT {key})")) for key in counted]
        yield editable.suspicion(
            Flaw.AGGREGATE, grade, f"counts rows for {name}", edits, prior=0.15, doubt=_DISTINCT_DOUBT
        )


def _grouping_edits(editable: EditableQuery) -> Iterator[Suspicion]:
    tokens = editable.parsed.tokens
    for group in editable.find(exp.Group):
        selected = [bare(one) for one in group.parent.expressions] if group.parent else []
        for key in group.expressions:
            if bare(key) not in selected and len(group.expressions) > 1 and (span := editable.parsed.span(key)):
                commas = [token for token in tokens if token.text == ","]
                is_first = key is group.expressions[0]
                comma = (
                    next(c for c in commas if c.start >= span[1])
                    if is_first
                    else [c for c in commas if c.end < span[0]][-1]
                )
                edit = [Replacement(span[0], comma.end + 1, "") if is_first else Replacement(comma.start, span[1], "")]
                what = f"also groups by {editable.shown(key)}, which it does not select"
                yield editable.suspicion(
                    Flaw.AGGREGATE, Evidence.WEAK, what, [("that grouping left out", edit)], prior=0.65
                )
    for token, following in pairwise(tokens):
        words = token.text.upper(), following.text.upper()
        if words[0] == "UNION" and words[1] != "ALL":
            edit = [Replacement(token.end + 1, token.end + 1, " ALL")]
            yield editable.suspicion(
                Flaw.AGGREGATE, Evidence.WEAK, "merges equal rows with UNION", [("UNION ALL", edit)]
            )
        elif words == ("SELECT", "DISTINCT"):
            edit = [Replacement(token.end + 1, following.end + 1, "")]
            yield editable.suspicion(
                Flaw.AGGREGATE, Evidence.WEAK, "merges equal rows with DISTINCT", [("DISTINCT left out", edit)]
            )


def _window_edits(editable: EditableQuery) -> Iterator[Suspicion]:
    for window in editable.find(exp.Window):
        name, call = output_name(window), window.this
        if name and isinstance(call, exp.Sum | exp.Avg) and not _ACROSS_ROWS & set(words_of(name)):
            edits = [("each row's own value", editable.swap(window, editable.parsed.text_of(call.this)))]
            yield editable.suspicion(
                Flaw.AGGREGATE, Evidence.WEAK, f"computes {name} over a window of several rows", edits, prior=0.7
            )


def _sign_edits(editable: EditableQuery) -> Iterator[Suspicion]:
    for total in editable.find(exp.Add, exp.Sub):
        parts = [editable.parsed.text_of(side) for side in (total.this, total.expression)]
        if (name := output_name(total)) and all(parts) and total.expression.find(exp.Column):
            is_sum = isinstance(total, exp.Add)
            edit = editable.swap(total, f"{parts[0]} {'-' if is_sum else '+'} {parts[1]}")
            what = f"{'adds' if is_sum else 'subtracts'} {editable.shown(total.expression)} in {name}"
            yield editable.suspicion(Flaw.AGGREGATE, Evidence.WEAK, what, [("the sign reversed", edit)], prior=0.35)
