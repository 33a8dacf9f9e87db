"""Conditions that keep the wrong rows."""

from collections.abc import Iterator
from itertools import combinations

from sqlglot import exp

from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Grade, Suspicion
from profiler.data.edits.draft import Draft, Edit
from profiler.data.edits.joins import equated_columns
from profiler.data.lineage.datasets import literal
from profiler.data.lineage.naming import looks_like_a_key
from profiler.data.lineage.parsing import NOW, Replacement, bare, conjuncts
from profiler.data.sampling.constants import labels_of

_NEAR_OPERATORS: dict[type, tuple[str, ...]] = {
    exp.EQ: ("<>",), exp.NEQ: ("=",),
    exp.GT: (">=", "<="), exp.GTE: (">", "<"), exp.LT: ("<=", ">="), exp.LTE: ("<", ">"),
}  # fmt: skip


def filter_edits(draft: Draft, grade: Grade) -> Iterator[Suspicion]:
    clauses = [
        *(one.this for one in draft.find(exp.Where, exp.Having)),
        *(j.args.get("on") for j in draft.find(exp.Join)),
    ]
    for condition in (one for clause in clauses for one in conjuncts(clause) if not equated_columns(one)):
        if not condition.find(exp.Column, exp.AggFunc):
            continue
        edits = [("that condition left out", draft.drop_condition(condition)), *_near_conditions(draft, condition)]
        fields = [draft.field_of(column) for column in condition.find_all(exp.Column)]
        cuts_periods = draft.is_uneven and any(f and f.family == "time" for f in fields) and not condition.find(*NOW)
        what = f"keeps only the rows with {draft.shown(condition)}"
        if cuts_periods:
            yield draft.suspicion(Flaw.FILTER, Grade.STRONG, what, edits[:1], is_known=True)
        yield draft.suspicion(Flaw.FILTER, grade, what, edits)
    for case in draft.find(exp.If):
        yield draft.suspicion(
            Flaw.FILTER, grade, f"tests {draft.shown(case.this)}", _near_conditions(draft, case.this), prior=0.4
        )
    for limit in draft.find(exp.Limit):
        if not limit.find_ancestor(exp.Subquery, exp.Lateral):
            yield draft.suspicion(
                Flaw.FILTER, grade, "has a LIMIT", [("no limit", draft.swap(limit.expression, "ALL"))]
            )


def _near_conditions(draft: Draft, condition: exp.Expr) -> list[tuple[str, Edit]]:
    edits: list[tuple[str, Edit]] = []
    texts = [one for one in condition.find_all(exp.Literal) if one.is_string]
    columns = list(condition.find_all(exp.Column))
    ref = draft.parsed.passed_on(columns[0]) if len(columns) == 1 else None
    field = draft.field_at(ref)
    if ref and field and field.family == "text" and texts:
        column = draft.spelled(columns[0].table, columns[0].name)
        named, labels = [one.name for one in texts], labels_of(draft.lineage, ref)
        is_exclusion = bool(condition.find(exp.NEQ, exp.Not))
        for label in (label for label in labels if label not in named):
            edits += (
                [("another label in it", draft.swap(texts[0], literal(label), everywhere=False))]
                if len(texts) == 1
                else []
            )
            listed = f"{column} {'NOT IN' if is_exclusion else 'IN'} ({', '.join(map(literal, [*named, label]))})"
            edits.append(("one more label in it", draft.swap(condition, listed, everywhere=False)))
        for text in texts if len(texts) > 1 else ():
            rest = ", ".join(literal(name) for name in named if name != text.name)
            edits.append(
                (
                    "one label less in it",
                    draft.swap(condition, f"{column} {'NOT IN' if is_exclusion else 'IN'} ({rest})", everywhere=False),
                )
            )
    if type(condition) in _NEAR_OPERATORS and not isinstance(bare(condition.expression), exp.Any | exp.All):
        sides = [draft.parsed.text_of(side) for side in (condition.this, condition.expression)]
        for operator in _NEAR_OPERATORS[type(condition)] if all(sides) else ():
            edits.append(
                (f"{operator} in it", draft.swap(condition, f"{sides[0]} {operator} {sides[1]}", everywhere=False))
            )
    elif isinstance(condition, exp.Column | exp.Not | exp.Is) and (whole := draft.parsed.text_of(condition)):
        edits.append(("that condition reversed", draft.swap(condition, f"NOT ({whole})", everywhere=False)))
    return edits


def missing_filters(draft: Draft, grade: Grade) -> Iterator[Suspicion]:
    """A flag or a label that the definition could see, and does not use."""
    select = draft.parsed.tree
    if not isinstance(select, exp.Select) or (place := _place_for_a_condition(draft, select)) is None:
        return
    passed = {draft.parsed.passed_on(one) for one in select.expressions}
    for alias, source in draft.parsed.sources_of(select).items():
        for name, ref in draft.columns_in(source).items():
            field, column = draft.field_at(ref), draft.spelled(alias, name)
            if field is None or ref in draft.parsed.shaping or looks_like_a_key(name):
                continue
            conditions = [f"NOT {column}", column] if field.family == "flag" else []
            if field.family == "text":
                labels = list(map(literal, labels_of(draft.lineage, ref, at_most=6)))
                conditions = [
                    *(f"{column} <> {one}" for one in labels),
                    *(f"{column} = {one}" for one in labels if len(labels) > 2),
                    *(f"{column} IN ({one}, {other})" for one, other in combinations(labels, 2) if len(labels) > 3),
                ]
            elif field.family == "time" and name.lower().startswith(("deleted", "cancel", "void", "archived")):
                conditions = [f"{column} IS NULL"]
            edits = [
                (f"a condition on {field.quoted} added", [Replacement(place[0], place[0], place[1].format(one))])
                for one in conditions
            ]
            # A filter most often stands where its column is last seen.
            prior = 0.1 if ref in passed else 0.25
            doubt = "leaving rows out may only hide them, and the condition could belong in another view"
            yield draft.suspicion(
                Flaw.FILTER, grade, f"does not filter on {field.quoted}", edits, prior=prior, doubt=doubt
            )


def _place_for_a_condition(draft: Draft, select: exp.Select) -> tuple[int, str] | None:
    depth, seen_from, place = 0, False, len(draft.parsed.text)
    for token in draft.parsed.tokens:
        depth += (token.text == "(") - (token.text == ")")
        word = token.token_type.name if depth == 0 else ""
        seen_from |= word == "FROM"
        if seen_from and word in ("GROUP_BY", "ORDER_BY", "HAVING", "WINDOW", "LIMIT"):
            place = token.start
            break
    where = select.args.get("where")
    if not seen_from or (where and isinstance(where.this, exp.Or)):
        return None
    return place, " AND {} " if where else " WHERE {} "
