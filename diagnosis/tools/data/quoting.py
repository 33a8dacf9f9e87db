"""Finds the outputs of a catalog query that may contain part of a statement or of a user's row."""

from sqlglot import exp

_QUOTING = {"query", "indexdef", "definition", "prosrc", "conninfo", "most_common_vals", "most_common_elems",
            "histogram_bounds"}  # fmt: skip


def plain_outputs(query: exp.Expr) -> frozenset[str] | None:
    """The names of the outputs that cannot. None means all of them, since whole texts are redacted when shown."""
    rows = {source.alias_or_name.lower() for source in query.find_all(exp.Table, exp.Subquery, exp.CTE)}
    pieces = [
        column
        for column in query.find_all(exp.Column)
        if column.is_star or column.name.lower() in (_QUOTING if column.table else _QUOTING | rows)
        if _is_worked_into_a_value(column)
    ]
    if not pieces:
        return None
    outputs = query.expressions if isinstance(query, exp.Select) else []
    held = [[piece for piece in pieces if any(node is piece for node in output.walk())] for output in outputs]
    if sum(map(len, held)) < len(pieces):
        return frozenset()
    return frozenset(output.alias_or_name.lower() for output, own in zip(outputs, held, strict=True) if not own)


def _is_worked_into_a_value(column: exp.Column) -> bool:
    whole: exp.Expr = column.parent if isinstance(column.parent, exp.Left) else column
    if isinstance(whole.parent, exp.Alias) and whole.parent.alias == column.name:
        whole = whole.parent
    clause = column.find_ancestor(exp.Where, exp.Order, exp.Group, exp.Having, exp.Select)
    return isinstance(clause, exp.Select) and whole.parent is not clause
