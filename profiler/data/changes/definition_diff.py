"""What differs between a definition and an earlier version of it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator

from sqlglot import exp

from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Evidence, Suspicion, redefining
from profiler.data.edits.editable import name_of, output_name
from profiler.data.edits.joins import equated_columns
from profiler.data.edits.units import constant_of, is_interval
from profiler.data.lineage.columns import Lineage, Step
from profiler.data.lineage.parsing import ParsedQuery, Replacement, bare, conjuncts, replaced
from profiler.statements.syntax import Unparsed

_WORDS = {
    Flaw.JOIN: "its joins",
    Flaw.FILTER: "its filter conditions",
    Flaw.SHIFT: "a time offset or time zone",
    Flaw.SCALE: "the scale of a number",
    Flaw.AGGREGATE: "how it aggregates",
    Flaw.NAMES: "which column or table it reads",
    Flaw.EXPRESSION: "an expression",
}


def changed_definition(lineage: Lineage, step: Step, now: str, old: str, when: str, grade: Evidence) -> Suspicion:
    relation = step.output.name
    try:
        before, after = lineage.parse(old), lineage.parse(now)
        flaw, restored = _what_changed(before, after), _with_added_columns(before, after)
        newly_read = min(set(after.datasets) - set(before.datasets), default=None)
    except Unparsed:
        flaw, restored, newly_read = Flaw.EXPRESSION, old, None
    variants = [
        redefining("its earlier definition", relation, now, text, is_restoring=True, is_known=True)
        for text in dict.fromkeys([restored, old])
    ]
    summary = f"{name_of(step)} has changed {when}. The change affects {_WORDS[flaw]}."
    return Suspicion(
        flaw, grade, step.artifact, relation, None, summary, tuple(variants), prior=0.9, set_aside=newly_read
    )


def _names(parsed: ParsedQuery) -> list[str]:
    return [parts[0].alias_or_name for parts in parsed.outputs]


def _with_added_columns(before: ParsedQuery, after: ParsedQuery) -> str:
    """The old text plus the columns added since, because CREATE OR REPLACE VIEW cannot drop a column."""
    added = [parts[0] for parts in after.outputs[len(before.outputs) :]]
    texts = [after.text_of(one) or after.text_of(one.this) for one in added]
    last = before.outputs[-1][0]
    span = before.span(last) or before.span(last.this)
    if not added or not all(texts) or span is None or len(before.outputs[-1]) > 1:
        return before.text
    return replaced(before.text, [Replacement(span[1], span[1], "".join(f",\n    {text}" for text in texts))])


def _what_changed(before: ParsedQuery, after: ParsedQuery) -> Flaw:
    common = set(_names(before)) & set(_names(after))
    tables = [set(parsed.datasets) for parsed in (before, after)]
    if tables[0] != tables[1] and len(tables[0]) == len(tables[1]):
        return Flaw.NAMES
    aspects: list[tuple[Flaw, Callable[[ParsedQuery, exp.Expr], Iterator[object]]]] = [
        # A changed expression also changes each join and condition that uses it, so it is looked for first.
        (Flaw.SHIFT, _shifts),
        (Flaw.SCALE, _factors),
        (Flaw.JOIN, _join_keys),
        (Flaw.FILTER, _conditions),
        (Flaw.AGGREGATE, _aggregates),
        (Flaw.NAMES, _sources),
        (Flaw.AGGREGATE, _aggregated),
    ]
    for flaw, features in aspects:
        old, new = (
            Counter(f for node in _nodes(parsed, common) for f in features(parsed, node)) for parsed in (before, after)
        )
        if old != new:
            return flaw
    return Flaw.NAMES if not set(_names(before)) <= common else Flaw.EXPRESSION


def _nodes(parsed: ParsedQuery, outputs: Collection[str]) -> Iterator[exp.Expr]:
    others = {id(part) for parts in parsed.outputs if parts[0].alias_or_name not in outputs for part in parts}
    return (node for node in parsed.tree.walk(prune=lambda node: id(node) in others) if id(node) not in others)


def _shape(parsed: ParsedQuery, node: exp.Expr) -> tuple[object, ...]:
    """An expression's structure, ignoring aliases, brackets and casts."""
    parts = (
        part
        for part in node.walk(bfs=False)
        if isinstance(part, exp.Condition) and not isinstance(part, exp.Paren | exp.Cast)
    )
    return tuple(
        frozenset(parsed.refs(part))
        if isinstance(part, exp.Column)
        else part.name
        if isinstance(part, exp.Literal)
        else part.key
        for part in parts
    )


def _join_keys(parsed: ParsedQuery, node: exp.Expr) -> Iterator[object]:
    if pair := equated_columns(node):
        yield frozenset(_shape(parsed, column) for column in pair)
    elif isinstance(node, exp.Join):
        yield node.side
        yield from (_shape(parsed, one) for one in conjuncts(node.args.get("on")) if _spans_tables(one))


def _spans_tables(condition: exp.Expr) -> bool:
    """Whether it compares two tables other than by equality, as a validity period in a join does."""
    return not equated_columns(condition) and len({column.table for column in condition.find_all(exp.Column)}) > 1


def _conditions(parsed: ParsedQuery, node: exp.Expr) -> Iterator[object]:
    clause = (
        node.this
        if isinstance(node, exp.Where | exp.Having | exp.If)
        else node.args.get("on")
        if isinstance(node, exp.Join)
        else None
    )
    yield from (_shape(parsed, one) for one in conjuncts(clause) if not equated_columns(one))
    if isinstance(node, exp.Limit):
        yield _shape(parsed, node.expression)


def _shifts(parsed: ParsedQuery, node: exp.Expr) -> Iterator[object]:
    if isinstance(node, exp.AtTimeZone) and output_name(node):
        yield bare(node.args["zone"]).name
    elif isinstance(node, exp.Add | exp.Sub) and output_name(node):
        is_of_a_time = any(
            parsed.datasets[r].columns[c].family == "time"
            for r, c in parsed.refs(node.this)
            if c in parsed.datasets[r].columns
        )
        if is_interval(node.expression) or (is_of_a_time and constant_of(node.expression)):
            yield node.key, node.expression.sql()


def _factors(parsed: ParsedQuery, node: exp.Expr) -> Iterator[object]:
    if isinstance(node, exp.Mul | exp.Div) and output_name(node):
        yield from (
            (node.key, factor)
            for side in (node.this, node.expression)
            if (factor := constant_of(side)) not in (None, 1)
        )


def _aggregates(parsed: ParsedQuery, node: exp.Expr) -> Iterator[object]:
    if isinstance(node, exp.AggFunc | exp.Distinct):
        yield node.key, isinstance(node.this, exp.Star)
    elif isinstance(node, exp.Group):
        yield len(node.expressions)
    elif isinstance(node, exp.Union):
        yield bool(node.args.get("distinct"))


def _sources(parsed: ParsedQuery, node: exp.Expr) -> Iterator[object]:
    if isinstance(node, exp.Alias) and len(columns := list(node.find_all(exp.Column))) == 1:
        yield node.alias, _shape(parsed, columns[0])


def _aggregated(parsed: ParsedQuery, node: exp.Expr) -> Iterator[object]:
    if isinstance(node, exp.Group) or (isinstance(node, exp.Alias) and node.find(exp.AggFunc)):
        yield _shape(parsed, node)
