"""PostgreSQL's own scanner and parser. Only this module imports the binding, whose API is not yet stable."""

from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from types import ModuleType
from typing import Any, cast

from monitor.errors import CannotSee
from monitor.sql.server_messages import known_parts

MAX_LENGTH = 1_100_000
"""Room for the longest data check, inside the query that counts its rows."""
MAX_OPERATORS = 15_000
"""Each can make the tree one level deeper, and the parser's C code overflows its stack on a deep enough tree."""
_FLAT_TOKENS = {"IDENT", "SCONST", "ICONST", "FCONST", "PARAM", "AS", "AND", "OR", "ASCII_41", "ASCII_44", "ASCII_46"}

Node = Any
"""A protobuf message, whose class has the name that the node has in PostgreSQL's source."""


class InvalidSql(CannotSee):
    pass


class Kind(Enum):
    NAME = auto()
    KEYWORD = auto()
    LITERAL = auto()
    PARAMETER = auto()
    COMMENT = auto()
    SYMBOL = auto()
    UNREADABLE = auto()
    """The rest of the text, from where the scanner gave up. Usually a literal or comment that is cut off."""


_KINDS = {
    Kind.NAME: "IDENT UIDENT",
    Kind.LITERAL: "SCONST USCONST BCONST XCONST ICONST FCONST",
    Kind.PARAMETER: "PARAM",
    Kind.COMMENT: "SQL_COMMENT C_COMMENT",
    Kind.SYMBOL: "Op TYPECAST DOT_DOT COLON_EQUALS EQUALS_GREATER LESS_EQUALS GREATER_EQUALS NOT_EQUALS",
}
# C would stop at a NUL, and a lone surrogate has no UTF-8 form. Each replacement is one character, to keep offsets.
_REPLACEMENTS = {0: " "} | dict.fromkeys(range(0xD800, 0xE000), "\N{REPLACEMENT CHARACTER}")


@cache
def _binding() -> ModuleType:
    import postgast
    from google.protobuf.internal import api_implementation

    # By default it decodes 100 levels, which is a UNION of 50 queries.
    api_implementation._c_module.SetAllowOversizeProtos(True)
    return cast(ModuleType, postgast)


@cache
def _kinds_by_code() -> list[Kind]:
    """A code below 256 is a single character."""
    codes = _binding().pg_query_pb2.Token
    named = {codes.Value(name): kind for kind, names in _KINDS.items() for name in names.split()}
    return [named.get(code, Kind.SYMBOL if code < 256 else Kind.KEYWORD) for code in range(max(codes.values()) + 1)]


def scan(text: str) -> list[tuple[Kind, int, int]]:
    """Each token's kind, start and end, in characters. Accepts any text."""
    binding, kinds, end = _binding(), _kinds_by_code(), len(text)
    if "\0" in text or not text.isascii():
        text = text.translate(_REPLACEMENTS)
    while True:
        try:
            spans = [(kinds[one.token], one.start, one.end) for one in binding.scan(text[:end]).tokens]
            break
        except (binding.PgQueryError, UnicodeError) as error:
            # An error's position counts characters from 1. An escape that gives an invalid byte has no position.
            position = getattr(error, "cursorpos", 0) or text.find("\\", 0, end) + 1
            end = max(0, min(position, end) - 1)
    if not text.isascii():
        # A token's offsets count bytes.
        starts = [offset for offset, byte in enumerate(text[:end].encode() + b" ") if byte & 0xC0 != 0x80]
        spans = [(kind, bisect_left(starts, first), bisect_left(starts, last)) for kind, first, last in spans]
    return spans if end == len(text) else [*spans, (Kind.UNREADABLE, end, len(text))]


def parse(text: str) -> list[Node]:
    """The tree of each statement in the text."""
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
        raise InvalidSql(f"it is not valid SQL: {known_parts(error.message)}") from None
    except UnicodeError:
        raise InvalidSql("its SQL is not valid text") from None


def _operators_in(text: str) -> int:
    flat = {_binding().pg_query_pb2.Token.Value(name) for name in _FLAT_TOKENS}
    return sum(token.token not in flat for token in _binding().scan(text).tokens)


def walk(tree: Node) -> Iterator[Node]:
    """The node and all its descendants."""
    return (node for _, node in _binding().walk(tree))


def outermost(tree: Node, type: str) -> list[Node]:
    """The nodes of that type that are not inside another one, or inside a subquery."""
    found, left = [], [unwrapped(tree)]
    while left:
        if type_of(node := left.pop()) == type:
            found.append(node)
        elif type_of(node) != "SubLink":
            left += (child for _, child in children(node))
    return found


def children(node: Node) -> Iterator[tuple[str, Node]]:
    """The nodes directly below it, each with the name of its field."""
    for field, value in node.ListFields():
        if field.message_type:
            yield from ((field.name, unwrapped(one)) for one in ([value] if hasattr(value, "ListFields") else value))


def find_all(tree: Node, *types: str) -> list[Node]:
    return [node for node in walk(tree) if type_of(node) in types]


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
