"""Parses SQL with sqlglot, for lineage and rewriting. It has limits, since parsing blocks the webhook's threads."""

import logging
import sys
from typing import Any, TypeVar

import sqlglot
from sqlglot import exp
from sqlglot.parsers.postgres import PostgresParser

from monitor.errors import CannotSee
from monitor.sql.tokens import tokens_of

Node = TypeVar("Node", bound=exp.Expr)

MAX_SQL_LENGTH, MAX_SQL_DEPTH = 50_000, 100
_NODES_PER_CHARACTER, _LEAST_NODES = 2, 5000
"""On some nestings the parser backtracks exponentially. Ordinary SQL makes less than one node for each character."""
_FRAMES_PER_LEVEL = 40

sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + MAX_SQL_DEPTH * _FRAMES_PER_LEVEL))
# sqlglot warns with the statement's text, literals and all, when it falls back on an opaque command.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class Unparsed(CannotSee):
    pass


def parse_statements(text: str) -> list[exp.Expr]:
    if len(text) > MAX_SQL_LENGTH:
        raise Unparsed(f"its SQL is over {MAX_SQL_LENGTH:,} characters long")
    if any(token.depth > MAX_SQL_DEPTH for token in tokens_of(text)):
        raise Unparsed(f"its SQL is nested over {MAX_SQL_DEPTH} deep")
    try:
        trees = _Bounded(_LEAST_NODES + _NODES_PER_CHARACTER * len(text)).parse(
            sqlglot.tokenize(text, "postgres"), text
        )
    except (
        sqlglot.errors.SqlglotError,
        RecursionError,
        AttributeError,
        IndexError,
        TypeError,
    ):  # sqlglot raises all of these on invalid SQL.
        raise Unparsed("its SQL could not be parsed") from None
    return [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]


class _Bounded(PostgresParser):
    """Its own max_nodes raises an error that its backtracking catches."""

    def __init__(self, nodes: int) -> None:
        super().__init__(error_level=sqlglot.ErrorLevel.IMMEDIATE, dialect="postgres")
        self._nodes_left = nodes

    def validate_expression(self, expression: Node, args: list[Any] | None = None) -> Node:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise Unparsed("its SQL is too intricate to parse")
        return super().validate_expression(expression, args)
