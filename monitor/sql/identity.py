"""Tells whether two texts are the same statement, apart from values, comments, case and spacing.

libpg_query's own fingerprint needs a text that parses, and sampled or logged text is often cut off.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby

from monitor.sql.classification import READ_CHARACTERS, main_statements, wrapper_length
from monitor.sql.parser import Kind
from monitor.sql.tokens import CLOSING, OPENING, VALUE, is_sign, tokens_of, unambiguous_part, words_of

_CONSTANTS = ("true", "false", "null")
_LISTS = (["in"], ["array"])
_FINGERPRINT_LENGTH = 16


@dataclass(frozen=True)
class Shape:
    """A statement without its values."""

    words: tuple[str, ...]
    prepared_name: str | None
    """The name in a PREPARE or an EXECUTE. The words of a PREPARE are those of its query."""

    @cached_property
    def text(self) -> str:
        """The same for lists of any length after IN, ARRAY and VALUES."""
        return _with_short_lists(self.words)

    @cached_property
    def head(self) -> str:
        """If the statement was cut off, what the `text` of the whole statement begins with."""
        # The last word may be half a name, and the one before it the sign of a number.
        return _with_short_lists(self.words[:-2])

    @cached_property
    def fingerprint(self) -> str:
        """It begins with a letter, so that it is never mistaken for a query id."""
        return "f" + hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[: _FINGERPRINT_LENGTH - 1]


def fingerprint(sql: str) -> str:
    """Identifies a statement where the server gives no query id."""
    return shape_of(sql).fingerprint


def is_query_id(key: str) -> bool:
    """Whether a statement's key is the server's query id, and not a fingerprint."""
    return key.removeprefix("-").isdigit()


def shape_of(sql: str) -> Shape:
    return _shape_of_text(sql[:READ_CHARACTERS])


@lru_cache(maxsize=2000)
def _shape_of_text(sql: str) -> Shape:
    words = words_of(unambiguous_part(sql))
    if words[:1] == ["do"]:
        # Its code is a literal. Without it, all DO blocks would be one statement.
        bodies = (token.text for token in tokens_of(sql) if token.kind in (Kind.LITERAL, Kind.UNREADABLE))
        words = ["do", *(word for body in bodies for word in words_of(_unquoted(body)) if word != ";")]
    return _shape_of_words(tuple(words))


def _unquoted(literal: str) -> str:
    if literal[0] != "$":
        return literal[1:].removesuffix("'").replace("''", "'")
    quote = literal[: literal.find("$", 1) + 1]
    return literal.removeprefix(quote).removesuffix(quote)


@lru_cache(maxsize=500)
def _shape_of_words(words: tuple[str, ...]) -> Shape:
    """Cached as well, since texts with literals seldom repeat, but their words do."""
    first, *others = main_statements(words) or [[]]
    name = first[1].strip('"') if first[:1] in (["prepare"], ["execute"]) and first[1:] else None
    if name and first[0] == "execute":
        first = ["execute", name]
    elif name:
        first = first[wrapper_length(first) :]
    return Shape(_normalized([*first, *(word for other in others for word in (";", *other))]), name)


def _normalized(words: list[str]) -> tuple[str, ...]:
    """VALUE wherever pg_stat_statements writes $n, and one spelling for names and operators."""
    kept: list[str] = []
    for word in words:
        is_constant = word in _CONSTANTS and kept[-1:] != ["is"] and kept[-2:] != ["is", "not"]
        if is_constant or kept[-2:] == ["extract", "("]:
            word = VALUE
        if word == VALUE and kept[-1:] == ["-"] and is_sign(kept, len(kept) - 1):
            kept.pop()
        kept.append("<>" if word == "!=" else word[1:-1] if word[0] == '"' and word[1:-1].isidentifier() else word)
    return tuple(kept)


def _with_short_lists(words: Sequence[str]) -> str:
    """Keeps each distinct item of a list once, and the first row of a VALUES. Ends before a list that is cut off."""
    levels: list[list[str]] = [[]]
    for word in words:
        if word in OPENING:
            levels.append([word])
        elif word in CLOSING and len(levels) > 1:
            (opening, *inside), outer = levels.pop(), levels[-1]
            if outer[-1:] in _LISTS:
                items = (" ".join(item) for is_comma, item in groupby(inside, ",".__eq__) if not is_comma)
                inside = [" , ".join(dict.fromkeys(items))]
            if _expects_another_row(outer):
                outer.pop()
            else:
                outer.append(" ".join([opening, *inside, word]))
        else:
            levels[-1].append(word)
    kept = []
    for level in levels:
        kept += level[:-1] if _expects_another_row(level) else level
        if level[-1:] in _LISTS or _expects_another_row(level):
            break
    return "".join(f"{word} " for word in kept)


def _expects_another_row(words: list[str]) -> bool:
    return words[-3:-2] == ["values"] and words[-1] == ","
