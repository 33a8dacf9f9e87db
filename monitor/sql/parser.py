"""PostgreSQL's own parser. No other module imports its binding, which is young."""

from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any, cast

from monitor.errors import CannotSee
from monitor.sql.redaction import without_values

MAX_LENGTH = 500_000
MAX_OPERATORS = 15_000
"""Each can make the tree one level deeper, and the parser's C code overflows its stack on a deep enough tree."""
_FLAT_TOKENS = {"IDENT", "SCONST", "ICONST", "FCONST", "PARAM", "AS", "AND", "OR", "ASCII_41", "ASCII_44", "ASCII_46"}

Node = Any
"""A protobuf message, whose class has the name that the node has in PostgreSQL's source."""


class InvalidSql(CannotSee):
    pass


@cache
def _binding() -> ModuleType:
    import postgast
    from google.protobuf.internal import api_implementation

    # By default it decodes 100 levels, which is a UNION of 50 queries.
    api_implementation._c_module.SetAllowOversizeProtos(True)
    return cast(ModuleType, postgast)


def parse(text: str) -> list[Node]:
    """Its statements."""
    binding = _binding()
    if len(text) > MAX_LENGTH:
        raise InvalidSql(f"its SQL is over {MAX_LENGTH:,} characters long")
    if "\0" in text:
        raise InvalidSql("its SQL holds a zero byte")
    try:
        if len(text) > MAX_OPERATORS and _operators_in(text) > MAX_OPERATORS:
            raise InvalidSql(f"its SQL has over {MAX_OPERATORS:,} operators and keywords")
        return [binding.unwrap_node(raw.stmt) for raw in binding.parse(text).stmts]
    except binding.PgQueryError as error:
        raise InvalidSql(f"it is not valid SQL: {without_values(error.message)}") from None
    except UnicodeError:
        raise InvalidSql("its SQL is not valid text") from None


def _operators_in(text: str) -> int:
    flat = {_binding().pg_query_pb2.Token.Value(name) for name in _FLAT_TOKENS}
    return sum(token.token not in flat for token in _binding().scan(text).tokens)


def walk(tree: Node) -> Iterator[Node]:
    """The node, and all below it."""
    return (node for _, node in _binding().walk(tree))


def outermost(tree: Node, type: str) -> list[Node]:
    """The nodes of that type that lie in no other, and in no subquery."""
    found, left = [], [unwrapped(tree)]
    while left:
        if type_of(node := left.pop()) == type:
            found.append(node)
        elif type_of(node) != "SubLink":
            fields = (value for field, value in node.ListFields() if field.message_type)
            left += (unwrapped(one) for value in fields for one in ([value] if hasattr(value, "ListFields") else value))
    return found


def type_of(node: Node) -> str:
    return type(node).__name__


def unwrapped(node: Node) -> Node:
    """A field that can hold any type of node holds it in a wrapper."""
    return _binding().unwrap_node(node)


def enum_name(node: Node, field: str) -> str:
    return str(node.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(node, field)].name)


def words(nodes: list[Node]) -> list[str]:
    """The parts of a dotted name, without quotes. A star or a subscript is left out."""
    return [node.string.sval for node in nodes if node.HasField("string")]
