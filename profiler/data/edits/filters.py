"""Conditions that keep the wrong rows."""

from collections.abc import Iterator
from itertools import combinations

from sqlglot import exp

from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Evidence, Suspicion
from profiler.data.edits.editable import Edit, EditableQuery
from profiler.data.edits.joins import equated_columns
from profiler.data.lineage.datasets import literal
from profiler.data.lineage.naming import looks_like_a_key
from profiler.data.lineage.parsing import NOW, Replacement, bare, conjuncts
from profiler.data.sampling.constants import labels_of

_NEAR_OPERATORS: dict[type, tuple[str, ...]] = {
    exp.EQ: ("<>",), exp.NEQ: ("=",),
    exp.GT: (">=", "<="), exp.GTE: (">", "<"), exp.LT: ("<=", ">="), exp.LTE: ("<", ">"),
}  # fmt: skip


def filter_edits(editable: EditableQuery, grade: Evidence) -> Iterator[Suspicion]:
    clauses = [
        *(one.this for one in editable.find(exp.Where, exp.Having)),
        *(j.args.get("on") for j in editable.find(exp.Join)),
    ]
    for condition in (one for clause in clauses for one in conjuncts(clause) if not equated_columns(one)):
        if not condition.find(exp.Column, exp.AggFunc):
            continue
        edits = [
            ("that condition left out", editable.drop_condition(condition)),
            *_near_conditions(editable, condition),
        ]
        fields = [editable.field_of(column) for column in condition.find_all(exp.Column)]
        cuts_periods = editable.is_uneven and any(f and f.family == "time" for f in fields) and not condition.find(*NOW)
        what = f"keeps only the rows with {editable.shown(condition)}"
        if cuts_periods:
            yield editable.suspicion(Flaw.FILTER, Evidence.STRONG, what, edits[:1], is_known=True)
        yield editable.suspicion(Flaw.FILTER, grade, what, edits)
    for case in editable.find(exp.If):
        yield editable.suspicion(
            Flaw.FILTER, grade, f"tests {editable.shown(case.this)}", _near_conditions(editable, case.this), prior=0.4
        )
    for limit in editable.find(exp.Limit):
        if not limit.find_ancestor(exp.Subquery, exp.Lateral):
            yield editable.suspicion(
                Flaw.FILTER, grade, "has a LIMIT", [("no limit", editable.swap(limit.expression, "ALL"))]
            )


def _near_conditions(editable: EditableQuery, condition: exp.Expr) -> list[tuple[str, Edit]]:
    edits: list[tuple[str, Edit]] = []
    texts = [one for one in condition.find_all(exp.Literal) if one.is_string]
    columns = list(condition.find_all(exp.Column))
    ref = editable.parsed.passed_on(columns[0]) if len(columns) == 1 else None
    field = editable.field_at(ref)
    if ref and field and field.family == "text" and texts:
        column = editable.spelled(columns[0].table, columns[0].name)
        named, labels = [one.name for one in texts], labels_of(editable.lineage, ref)
        is_exclusion = bool(condition.find(exp.NEQ, exp.Not))
        for label in (label for label in labels if label not in named):
            edits += (
                [("another label in it", editable.swap(texts[0], literal(label), everywhere=False))]
                if len(texts) == 1
                else []
            )
            listed = f"{column} {'NOT IN' if is_exclusion else 'IN'} ({', '.join(map(literal, [*named, label]))})"
            edits.append(("one more label in it", editable.swap(condition, listed, everywhere=False)))
        for text in texts if len(texts) > 1 else ():
            rest = ", ".join(literal(name) for name in named if name != text.name)
            edits.append(
                (
                    "one label fewer in it",
                    editable.swap(
                        condition, f"{column} {'NOT IN' if is_exclusion else 'IN'} ({rest})", everywhere=False
                    ),
                )
            )
    if type(condition) in _NEAR_OPERATORS and not isinstance(bare(condition.expression), exp.Any | exp.All):
        sides = [editable.parsed.text_of(side) for side in (condition.this, condition.expression)]
        for operator in _NEAR_OPERATORS[type(condition)] if all(sides) else ():
            edits.append(
                (f"{operator} in it", editable.swap(condition, f"{sides[0]} {operator} {sides[1]}", everywhere=False))
            )
    elif isinstance(condition, exp.Column | exp.Not | exp.Is) and (whole := editable.parsed.text_of(condition)):
        edits.append(("that condition reversed", editable.swap(condition, f"NOT ({whole})", everywhere=False)))
    return edits


def missing_filters(editable: EditableQuery, grade: Evidence) -> Iterator[Suspicion]:
    """A flag or a label that the definition could see, and does not use."""
    select = editable.parsed.tree
    if not isinstance(select, exp.Select) or (place := _place_for_a_condition(editable, select)) is None:
        return
    passed = {editable.parsed.passed_on(one) for one in select.expressions}
    for alias, source in editable.parsed.sources_of(select).items():
        for name, ref in editable.columns_in(source).items():
            field, column = editable.field_at(ref), editable.spelled(alias, name)
            if field is None or ref in editable.parsed.shaping or looks_like_a_key(name):
                continue
            conditions = [f"NOT {column}", column] if field.family == "flag" else []
            if field.family == "text":
                labels = list(map(literal, labels_of(editable.lineage, ref, at_most=6)))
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
            yield editable.suspicion(
                Flaw.FILTER, grade, f"does not filter on {field.quoted}", edits, prior=prior, doubt=doubt
            )


def _place_for_a_condition(editable: EditableQuery, select: exp.Select) -> tuple[int, str] | None:
    depth, seen_from, place = 0, False, len(editable.parsed.text)
    for token in editable.parsed.tokens:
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
