"""Every name in a statement that the server could resolve to code or to a relation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from monitor.errors import NotAllowed
from monitor.sql import parser
from monitor.sql.parser import InvalidSql, Node

# A node that is not listed, such as a write, INTO or FOR UPDATE, or one from a later grammar, is refused.
_READING_NODES = frozenset(
    """A_ArrayExpr A_Const A_Expr A_Indices A_Indirection A_Star Alias BitString BoolExpr Boolean BooleanTest
    CTECycleClause CTESearchClause CaseExpr CaseWhen CoalesceExpr CollateClause ColumnDef ColumnRef CommonTableExpr
    Float FuncCall GroupingFunc GroupingSet Integer JoinExpr JsonAggConstructor JsonArgument JsonArrayAgg
    JsonArrayConstructor JsonArrayQueryConstructor JsonBehavior JsonFormat JsonFuncExpr JsonIsPredicate JsonKeyValue
    JsonObjectAgg JsonObjectConstructor JsonOutput JsonParseExpr JsonReturning JsonScalarExpr JsonSerializeExpr
    JsonTable JsonTableColumn JsonTablePathSpec JsonValueExpr List MinMaxExpr NamedArgExpr Node NullTest ParamRef
    RangeFunction RangeSubselect RangeTableFunc RangeTableFuncCol RangeTableSample RangeVar ResTarget ReturnStmt RowExpr
    SQLValueFunction SelectStmt SortBy String SubLink TypeCast TypeName WindowDef WithClause XmlExpr
    XmlSerialize""".split()  # noqa: SIM905
)
# A server before 16 or 17 reads this syntax as a call of an ordinary function.
_FORMER_CALLS = {
    "JsonArrayAgg": ("json_arrayagg",),
    "JsonArrayConstructor": ("json_array",),
    "JsonArrayQueryConstructor": ("json_array",),
    "JsonFuncExpr": ("json_exists", "json_query", "json_value"),
    "JsonObjectAgg": ("json_objectagg",),
    "JsonObjectConstructor": ("json_object",),
    "JsonParseExpr": ("json",),
    "JsonScalarExpr": ("json_scalar",),
    "JsonSerializeExpr": ("json_serialize",),
}
_MAY_GIVE_CONSTANTS = {"RangeSubselect", "RangeFunction", "RangeTableFunc", "JsonTable", "CommonTableExpr", "SubLink"}


class Name(NamedTuple):
    sort: Literal["function", "attribute", "column", "operator", "type", "relation"]
    """In `x.f`, f may be a function that is called on x. It is a column where x is a row, and else an attribute."""
    schema: str | None
    name: str
    takes_column: bool = False
    """A call with a table's column as an argument, which the planner cannot work out."""


@dataclass(frozen=True)
class References:
    names: frozenset[Name]
    only_reads: bool
    has_subquery: bool

    def of_sort(self, sort: str) -> set[str]:
        return {one.name for one in self.names if one.sort == sort}


@lru_cache(maxsize=64)
def query_references(text: str) -> References:
    """Raises NotAllowed unless it is one query that only reads."""
    statements = _parsed(text)
    if len(statements) > 1:
        raise NotAllowed("it holds several statements")
    if not statements or not (found := _references(statements)).only_reads:
        raise NotAllowed("it is not a query that only reads")
    return found


def body_references(text: str) -> References:
    """For a SQL function. One with a body in the standard's form comes as a whole CREATE FUNCTION."""
    return _references(
        parser.unwrapped(one.sql_body) if parser.type_of(one) == "CreateFunctionStmt" else one for one in _parsed(text)
    )


def _parsed(text: str) -> list[Node]:
    try:
        return parser.parse(text)
    except InvalidSql as problem:
        raise NotAllowed(str(problem)) from None


def _references(trees: Iterable[Node]) -> References:
    nodes = [node for tree in trees for node in parser.walk(tree)]
    types = set(map(parser.type_of, nodes))
    # USING, IN, a simple CASE and the like compare with whichever = is on the search_path.
    names = {Name("operator", None, "="), *(name for node in nodes for name in _names_in(node, types))}
    return References(frozenset(names), types <= _READING_NODES, "SubLink" in types)


def _names_in(node: Node, types: set[str]) -> Iterator[Name]:
    match parser.type_of(node):
        case "ColumnRef":
            # A function in FROM can give a bare value.
            for word in parser.words(node.fields)[1:][-1:]:
                yield Name("attribute" if "RangeFunction" in types else "column", None, word)
        case "A_Indirection":
            yield from (Name("attribute", None, word) for word in parser.words(node.indirection))
        case "FuncCall":
            takes_column = types.isdisjoint(_MAY_GIVE_CONSTANTS) and any(
                one.HasField("column_ref") for one in node.args
            )
            yield Name("function", *_qualified(node.funcname), takes_column)
        case "RangeTableSample":
            yield Name("function", *_qualified(node.method))
        case "A_Expr" if "BETWEEN" in parser.enum_name(node, "kind"):
            yield from (Name("operator", None, operator) for operator in ("<", "<=", ">", ">="))
        case "A_Expr":
            yield Name("operator", *_qualified(node.name))
        case "SubLink" if node.oper_name:
            yield Name("operator", *_qualified(node.oper_name))
        case "SortBy" if node.use_op:
            yield Name("operator", *_qualified(node.use_op))
        case "CTECycleClause":
            yield Name("operator", None, "<>")
        case "TypeName":
            yield Name("type", *_qualified(node.names))
        case "RangeVar":
            yield Name("relation", node.schemaname or None, node.relname)
        case other:
            yield from (Name("function", None, name) for name in _FORMER_CALLS.get(other, ()))


def _qualified(parts: list[Node]) -> tuple[str | None, str]:
    *qualifiers, name = parser.words(parts)
    return qualifiers[-1] if qualifiers else None, name
