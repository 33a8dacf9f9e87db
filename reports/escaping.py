"""Keeps users' text as text in Markdown, while it still reads well unrendered."""

import re
from collections.abc import Iterable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# An underscore inside a word means nothing to Markdown, and most SQL names have one.
_MARKUP = r"[\\`*\[\]<|~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#>+=-]|(?<=\s)#+$|(?<=\w):(?=//)"
# A bar would end a table's cell even in code.
_CODE_OR_MARKUP = re.compile(rf"((?<!\S)`[^`|]+`(?!`))|{_MARKUP}")
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")


class Markdown(str):
    """Already escaped."""


def printable(text: object) -> str:
    """With nothing that a terminal would obey."""
    return _CONTROLS.sub("\ufffd", str(text))


def as_text(value: object) -> str:
    """A query that a sentence quotes in backticks is shown as code, and all other markup is escaped."""
    if isinstance(value, Markdown):
        return value
    words = " ".join(printable(value).split())
    return _LIST_NUMBER.sub(r"\1\\\2", _CODE_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", words))


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall(r"`+", text))])


def as_code(value: object) -> Markdown:
    text = re.sub(r"[\n\t]", " ", printable(value))
    fence, padding = _fence(text, 1), " " if "`" in text else ""
    return Markdown(f"{fence}{padding}{text}{padding}{fence}")


def as_block(lines: Iterable[str], language: str = "") -> Markdown:
    text = "\n".join(map(printable, lines))
    return Markdown(f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}")


def as_sql_block(statements: list[str]) -> Markdown:
    return as_block((f"{statement};" for statement in statements), "sql")


def as_mermaid_label(text: str) -> str:
    """For between double quotes."""
    return "".join(c if c.isalnum() or c in " ._:-" else f"#{ord(c)};" for c in text)
