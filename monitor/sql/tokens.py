"""SQL as the tokens of PostgreSQL's scanner. Unlike a parse tree, these exist for text that is cut off or invalid."""

import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from monitor.sql import parser
from monitor.sql.parser import InvalidSql, Kind

VALUE = "$"
"""The word for any literal or parameter. ? would be taken for the jsonb operator."""
MAY_BE_CUT_BYTES = 1000
"""By default the server cuts a session's text just short of 1 kB, also in the detail of a deadlock."""
OPENING, CLOSING = ("(", "["), (")", "]")

_VALUE_KINDS = (Kind.LITERAL, Kind.PARAMETER, Kind.UNREADABLE)
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_BEFORE_OPERAND = frozenset(
    "select where having on and or not case when then else between by limit offset from for to default return".split()  # noqa: SIM905
)


class Token(NamedTuple):
    kind: Kind
    text: str
    word: str
    """What to compare: in lower case unless it is quoted, and VALUE for a literal or parameter."""
    start: int
    end: int
    depth: int
    """How many brackets are open around it. A bracket itself counts as outside."""

    @property
    def is_name(self) -> bool:
        """Most keywords are valid names too."""
        return self.kind in (Kind.NAME, Kind.KEYWORD)

    @property
    def name(self) -> str:
        """As the catalog stores it: without quotes, or else with its ASCII letters in lower case."""
        return self.text[1:-1].replace('""', '"') if self.text[0] == '"' else self.text.translate(_ASCII_LOWER)


def all_tokens(sql: str) -> Iterator[Token]:
    """Including comments."""
    depth = 0
    for kind, start, end in parser.scan(sql):
        text = sql[start:end]
        word = VALUE if kind in _VALUE_KINDS else text if text[0] == '"' else text.lower()
        depth -= word in CLOSING
        yield Token(kind, text, word, start, end, depth)
        depth += word in OPENING


def tokens_of(sql: str) -> list[Token]:
    return [token for token in all_tokens(sql) if token.kind is not Kind.COMMENT]


def words_of(sql: str) -> list[str]:
    """The `word` of each of `tokens_of(sql)`, at a fraction of the cost. Session sampling uses it."""
    comment = Kind.COMMENT
    return [
        VALUE if kind in _VALUE_KINDS else sql[start:end] if sql[start] == '"' else sql[start:end].lower()
        for kind, start, end in parser.scan(sql)
        if kind is not comment
    ]


def has_phrase(sql: str, *phrases: str) -> bool:
    """Whether any occurs outside literals, quoted names and comments. A phrase is words with spaces between."""
    return find_phrase(tokens_of(sql), *phrases) is not None


def find_phrase(tokens: Sequence[Token], *phrases: str, depth: int | None = None) -> int | None:
    """The index of the token at which the first of them begins."""
    words, wanted = [token.word for token in tokens], [phrase.split() for phrase in phrases]
    places = (place for place, token in enumerate(tokens) if depth in (None, token.depth))
    return next((place for place in places for one in wanted if words[place : place + len(one)] == one), None)


def split_at(tokens: Iterable[Token], word: str, depth: int | None = None) -> list[list[Token]]:
    """Empty parts are left out."""
    groups = groupby(tokens, lambda token: token.word == word and depth in (None, token.depth))
    return [list(part) for is_separator, part in groups if not is_separator]


def text_of(sql: str, tokens: Sequence[Token]) -> str:
    """The stretch of the SQL that these tokens cover, as it was written."""
    return sql[tokens[0].start : tokens[-1].end] if tokens else ""


def spliced(sql: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Each edit is a start, an end and the new text. They must be in order, and must not overlap."""
    parts, done = [], 0
    for start, end, new in edits:
        parts += [sql[done:start], new]
        done = end
    return "".join([*parts, sql[done:]])


def is_sign(words: Sequence[str], place: int) -> bool:
    """Whether the minus at that index is a number's sign, and not a subtraction."""
    previous = words[place - 1] if place else "("
    return previous in _BEFORE_OPERAND or previous[-1] in "([,:;+-*/<>=~!@#%^&|`?"


def may_be_cut(sql: str) -> bool:
    return len(sql.encode(errors="replace")) >= MAY_BE_CUT_BYTES


def unambiguous_part(sql: str) -> str:
    """The SQL, cut off inside the first literal whose end depends on standard_conforming_strings.

    With that setting off, 'it\\'s' is one literal, and the scanner would take its second half for SQL. A session's
    setting cannot be seen, so the standard reading is trusted only for a whole text that parses.
    """
    if "\\'" not in sql:
        return sql
    previous = ""
    for token in tokens_of(sql):
        is_escape_clause = (previous, token.text) == ("escape", "'\\'")
        if token.text[0] == "'" and "\\'" in token.text.replace("\\\\", "") and not is_escape_clause:
            if not may_be_cut(sql) and not sql[token.end : token.end + 1].isalnum():
                with suppress(InvalidSql):
                    parser.parse(sql)
                    return sql
            return sql[: token.start + 1]
        previous = token.word
    return sql


def parameter_numbers(sql: str) -> set[int]:
    return {parameter_number(token) for token in tokens_of(sql) if token.kind is Kind.PARAMETER}


def parameter_number(token: Token) -> int:
    return int(token.text[1:])


def replace_parameters(sql: str, values: Mapping[int, str]) -> str:
    """Puts SQL text in place of $n, but not inside literals, names or comments."""
    parameters = (token for token in tokens_of(sql) if token.kind is Kind.PARAMETER)
    return spliced(sql, ((one.start, one.end, values.get(parameter_number(one), one.text)) for one in parameters))


def comments_in(sql: str) -> list[str]:
    """Without their delimiters."""
    found = (token.text.strip("-/* \n\t") for token in all_tokens(unambiguous_part(sql)) if token.kind is Kind.COMMENT)
    return list(filter(None, found))


def without_comments(sql: str) -> str:
    return spliced(sql, ((token.start, token.end, " ") for token in all_tokens(sql) if token.kind is Kind.COMMENT))


def as_subquery(sql: str) -> str:
    """Without the comments and final semicolons that would break a query around it."""
    return without_comments(sql).strip().rstrip("; \t\r\n")
