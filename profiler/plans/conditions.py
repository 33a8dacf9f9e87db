"""Reads the conditions that EXPLAIN prints.

The server brackets every operation, so splitting at the top level is enough. Unlike a parser's round trip, that
keeps the server's own spelling, which an expression index has to match.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from monitor.sql.redaction import parameter_numbers

_NAME = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
_QUOTED = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*\"""")
_REFERENCE = re.compile(
    rf"'(?:[^']|'')*'|::{_NAME}(?:\.{_NAME})?|(?P<alias>{_NAME})\.(?P<column>(?>{_NAME}))(?!\()|{_NAME}"
)
_OPERATOR = re.compile(r" (?:OPERATOR\(_*\)|[-+*/<>=~!@#%^&|`?]+)(?: ANY| ALL)? ")
_RELABELLED = re.compile(rf"\(({_NAME})\)::text")
_PREFIX_PATTERN = re.compile(r"'[^%_'][^%_]*%'::\w+")


class Test(StrEnum):
    EQUAL = "equal"
    RANGE = "range"
    PREFIX = "prefix"
    CONTAINS = "contains"
    OTHER = "other"


TESTS = {
    **dict.fromkeys(("=", "= ANY"), Test.EQUAL),
    **dict.fromkeys(("<", "<=", ">", ">="), Test.RANGE),
    **dict.fromkeys(("@>", "@@", "&&", "?"), Test.CONTAINS),
}
MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<=", "&&": "&&", "@@": "@@", "<@": "@>"}


@dataclass(frozen=True)
class Condition:
    """One conjunct as one table sees it: `key operator operand`, with that table's alias taken off."""

    text: str
    columns: tuple[str, ...]
    test: Test = Test.OTHER
    key: str = ""
    operator: str = ""
    operand: str = ""
    is_self_contained: bool = False
    """It needs no parameter and no other table, so it can be counted."""
    lookups: float = 1
    """In a join, how many rows the other side brings."""

    @property
    def column(self) -> str | None:
        return self.key if self.key in self.columns else None

    @property
    def cast_column(self) -> tuple[str, str] | None:
        """The column, and the type that it is cast to before it is compared."""
        if self.test not in (Test.EQUAL, Test.RANGE):
            return None
        if self.column and f"({self.column})::text" in self.text:
            return self.column, "text"
        cast = re.fullmatch(rf"\(({_NAME})\)::(.+)", self.key)
        return (cast[1], cast[2]) if cast and cast[1] in self.columns else None


def masked(text: str) -> str:
    """The same length, with _ for all that is quoted or inside brackets."""
    depth, characters = 0, []
    for character in _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text):
        depth -= character in ")]"
        characters.append("_" if depth else character)
        depth += character in "(["
    return "".join(characters)


def unbracketed(text: str) -> str:
    while re.fullmatch(r"\(_*\)", masked(text)):
        text = text[1:-1]
    return text


def split(text: str, separator: str) -> list[str]:
    text, parts = unbracketed(text), []
    for part in masked(text).split(separator):
        parts.append(text[: len(part)])
        text = text[len(part) + len(separator) :]
    return parts


def conjuncts(text: str) -> list[str]:
    parts = split(text, " AND ")
    return parts if len(parts) == 1 else [conjunct for part in parts for conjunct in conjuncts(part)]


def _bare(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def localised(text: str, aliases: Collection[str]) -> tuple[str, tuple[str, ...], bool]:
    """The text without our aliases, our columns in it, and whether it needs anything else."""
    columns: list[str] = []
    foreign: list[str] = []

    def replace(reference: re.Match[str]) -> str:
        if not reference["alias"]:
            foreign.extend([reference[0]] if reference[0] in ("SubPlan", "InitPlan") else [])
            return reference[0]
        is_ours = _bare(reference["alias"]) in aliases
        (columns if is_ours else foreign).append(reference["column"])
        return reference["column"] if is_ours else reference[0]

    local = _REFERENCE.sub(replace, text)
    return local, tuple(dict.fromkeys(columns)), bool(foreign or parameter_numbers(text))


def index_key(expression: str) -> str:
    """Spelled one way, whether it comes from a plan or from an index's definition."""
    expression = unbracketed(expression)
    return relabelled[1] if (relabelled := _RELABELLED.fullmatch(expression)) else expression


def read_condition(conjunct: str, aliases: Collection[str], lookups: float = 1) -> Condition:
    conjunct = unbracketed(conjunct)
    text, columns, needs_more = localised(conjunct, aliases)

    def condition(test: Test = Test.OTHER, key: str = "", operator: str = "", operand: str = "") -> Condition:
        return Condition(text, columns, test, key, operator, operand, not needs_more, lookups)

    if len(arms := split(conjunct, " OR ")) > 1:
        (test, key), *others = dict.fromkeys((arm.test, arm.key) for arm in (read_condition(a, aliases) for a in arms))
        return condition(test, key, "OR") if test is Test.EQUAL and not others else condition()
    if flag := re.fullmatch(rf"(?:NOT )?({_NAME})(?: IS (?:NULL|TRUE|FALSE))?", text):
        return condition(Test.EQUAL, flag[1], "IS") if flag[1] in columns else condition()
    if not (found := _OPERATOR.search(masked(conjunct))):
        return condition()

    # A schema's own operator, such as citext's, prints as OPERATOR(public.=).
    operator = re.sub(r"OPERATOR\(.*\.(.*?)\)", r"\1", conjunct[found.start() : found.end()].strip())
    left, right = localised(conjunct[: found.start()], aliases), localised(conjunct[found.end() :], aliases)
    if right[1] and not left[1]:
        left, right, operator = right, left, MIRRORED.get(operator, "")
    (key, key_columns, key_needs_more), (operand, operand_columns, _) = left, right
    if not key_columns or key_needs_more or operand_columns:
        return condition()
    is_prefix = operator == "~~" and _PREFIX_PATTERN.fullmatch(operand)
    return condition(Test.PREFIX if is_prefix else TESTS.get(operator, Test.OTHER), index_key(key), operator, operand)
