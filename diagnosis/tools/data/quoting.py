"""Finds the outputs of a catalog query that may contain part of a statement or of a user's row."""

from monitor.sql import parser
from monitor.sql.parser import Node

_QUOTING = {"query", "indexdef", "definition", "prosrc", "conninfo", "most_common_vals", "most_common_elems",
            "histogram_bounds"}  # fmt: skip
_NOT_SHOWN = ("where_clause", "sort_clause", "group_clause", "having_clause", "agg_order", "agg_filter", "order_clause")


def plain_outputs(sql: str) -> frozenset[str] | None:
    """The names of the outputs that cannot. None means all of them: whole texts are redacted when they are shown."""
    query = parser.parse(sql)[0]
    sources = parser.find_all(query, "Alias", "RangeVar", "CommonTableExpr")
    rows = {getattr(source, field, "").lower() for source in sources for field in ("aliasname", "relname", "ctename")}
    if not (pieces := _count_pieces(query, rows)):
        return None
    outputs = [(target.res_target, _pieces_in_output(target.res_target, rows)) for target in query.target_list]
    if sum(count for _, count in outputs) < pieces:
        return frozenset()
    return frozenset(
        (output.name or _column_name(output.val.column_ref)).lower() for output, count in outputs if not count
    )


def _count_pieces(node: Node, rows: set[str], *, is_shown: bool = True) -> int:
    """How often a column that quotes text, or a whole row, is worked into another value."""
    sort = parser.type_of(node)
    if sort == "ColumnRef":
        is_qualified, name = len(node.fields) > 1, _column_name(node).lower()
        is_row = node.fields[-1].HasField("a_star") if is_qualified else name in rows - {""}
        return is_shown and (is_row or name in _QUOTING)
    return sum(
        _pieces_in_output(child, rows)
        if field == "target_list"
        else _count_pieces(child, rows, is_shown=(is_shown or sort == "SelectStmt") and field not in _NOT_SHOWN)
        for field, child in parser.children(node)
    )


def _pieces_in_output(output: Node, rows: set[str]) -> int:
    """A column as it is, or its start by left(), is no piece as long as it keeps its name."""
    value, call = output.val, output.val.func_call
    if parser.words(call.funcname) == ["left"] and len(call.args) == 2 and call.args[1].HasField("a_const"):
        value = call.args[0]
    is_whole = value.HasField("column_ref") and output.name in ("", _column_name(value.column_ref))
    return 0 if is_whole else _count_pieces(output, rows)


def _column_name(column: Node) -> str:
    return "".join(parser.words(column.fields[-1:]))
