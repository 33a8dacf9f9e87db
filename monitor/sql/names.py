"""The relations and functions that a statement names. This needs no plan, so it works for one that fails or waits."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from monitor.sql import parser
from monitor.sql.classification import WRITES, command_of
from monitor.sql.parser import InvalidSql, Kind, Node
from monitor.sql.tokens import Token, find_phrase, split_at, tokens_of

MAX_PARSED_LENGTH = 50_000
"""Walking a longer statement's tree holds the interpreter too long. Its first tokens still name its tables."""

_WRITE_NODES = ("InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt", "CopyStmt")
_BEFORE_RELATION = ("from", "join", "into", "update", "table", "copy", "truncate")
_NOT_RELATIONS = ("set", "select", "of", "stdin", "nowait", "skip", "table")


@dataclass(frozen=True)
class Name:
    """As the catalog stores it, without quotes."""

    schema: str | None
    name: str


@dataclass(frozen=True)
class Outline:
    relations: tuple[Name, ...] = ()
    """The one that it writes to comes first."""
    writes: bool = False
    assigned: frozenset[str] = frozenset()
    """The columns that an UPDATE sets."""


def outline_of(text: str) -> Outline:
    return _outline_of(text[:MAX_PARSED_LENGTH])


@lru_cache(maxsize=500)
def _outline_of(text: str) -> Outline:
    try:
        trees = parser.parse(text)
    except InvalidSql:
        return _outline_from_tokens(text)
    if any(parser.type_of(tree) == "DropStmt" for tree in trees):  # Its names are not RangeVar nodes.
        return _outline_from_tokens(text)
    nodes = [node for tree in trees for node in parser.find_all(tree, *_WRITE_NODES)]
    write = next((node for node in nodes if getattr(node, "is_from", True)), None)
    names = [*([_name(write.relation)] if write else []), *relations_in(*trees)]
    targets = write.target_list if write and parser.type_of(write) == "UpdateStmt" else ()
    return Outline(tuple(dict.fromkeys(names)), write is not None, frozenset(one.res_target.name for one in targets))


def relations_in(*trees: Node) -> list[Name]:
    """In the order of the text, without WITH queries and the aliases in FOR UPDATE OF."""
    nodes = [node for tree in trees for node in parser.find_all(tree, "RangeVar", "CommonTableExpr", "LockingClause")]
    ctes = {Name(None, node.ctename) for node in nodes if parser.type_of(node) == "CommonTableExpr"}
    locked = {one.range_var.location for node in nodes for one in getattr(node, "locked_rels", ())}
    ranges = sorted((node for node in nodes if parser.type_of(node) == "RangeVar"), key=lambda node: node.location)
    return [_name(node) for node in ranges if node.location not in locked and _name(node) not in ctes]


def _name(range_var: Node) -> Name:
    return Name(range_var.schemaname or None, range_var.relname)


def _outline_from_tokens(text: str) -> Outline:
    """For text that does not parse. A column taken for a relation drops out when it is looked up in the catalog."""
    tokens = [token for token in tokens_of(text) if token.word not in ("only", "if", "exists")]
    command, verb = command_of(text), command_of(text).partition(" ")[0].lower()
    write = find_phrase(tokens, f"{verb} into", f"{verb} from", verb) if command in WRITES else None
    start = write or 0
    places = [place + 1 for place, token in enumerate(tokens) if token.word in _BEFORE_RELATION]
    names = [_name_at(tokens[place : place + 3]) for place in sorted(places, key=lambda place: place <= start)]
    relations = tuple(dict.fromkeys(filter(None, names)))
    assigned: set[str] = set()
    if command == "UPDATE" and (first := find_phrase(tokens[start:], "set")) is not None:
        rest, depth = tokens[start + first + 1 :], tokens[start].depth
        items = split_at(rest[: find_phrase(rest, "from", "where", "returning", depth=depth)], ",", depth)
        assigned = {token.name for item in items for token in item[: find_phrase(item, "=")] if token.is_name}
    return Outline(relations, write is not None and bool(relations), frozenset(assigned))


def _name_at(tokens: list[Token]) -> Name | None:
    match tokens:
        case [schema, Token(word="."), name] if schema.is_name and name.is_name:
            return Name(schema.name, name.name)
        case [name, *_] if name.is_name and name.word not in _NOT_RELATIONS:
            return Name(None, name.name)
    return None


def names_in(text: str, *, in_strings: bool = False) -> set[str]:
    """Every word that could be a name. `in_strings` is for a function's body, which may build SQL from strings."""
    tokens = tokens_of(text)
    strings = [token.text.strip("'$") for token in tokens if in_strings and token.kind is Kind.LITERAL]
    return {token.name for token in tokens if token.is_name}.union(*map(names_in, strings))


def names_called(text: str) -> list[str]:
    """Also in PL/pgSQL, and in text that is cut off. A word such as ANY drops out when looked up in the catalog."""
    return sorted({name.name for name, after in pairwise(tokens_of(text)) if name.is_name and after.word == "("})
