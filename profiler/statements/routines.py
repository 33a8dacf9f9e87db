"""What a function's body calls, and its statements in a form that can be planned."""

import re
from itertools import count

from monitor.sql.redaction import without_comments, without_literals

MAX_STATEMENTS = 8
_FIRST_VARIABLE = 100
"""Clear of the function's own $n."""

_NAME = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
_WORD = re.compile(r'(?:"((?:[^"]|"")*+)"?|([^\W\d][\w$]*))(\s*\()?')
_START = re.compile(r"\(\s*SELECT\b|\b(?:SELECT|PERFORM|UPDATE|DELETE\s+FROM|WITH)\b", re.IGNORECASE)
_INTO = re.compile(rf"\bINTO\s+(?:STRICT\s+)?{_NAME}(?:\.{_NAME})?(?:\s*,\s*{_NAME}(?:\.{_NAME})?)*", re.IGNORECASE)
_DECLARATIONS = re.compile(r"\bDECLARE\b(.*?)\bBEGIN\b", re.IGNORECASE | re.DOTALL)


def names_called(text: str) -> list[str]:
    """In any language, and in text that is cut off. A word such as ANY is in no catalog, and drops out there."""
    names = _WORD.findall(without_literals(text))
    return sorted({quoted.replace('""', '"') or bare.lower() for quoted, bare, bracket in names if bracket})


def statements_in(body: str, arguments: list[str]) -> list[str]:
    """Each variable becomes a parameter. What this gets wrong simply fails to plan."""
    body = without_comments(body)
    declared = [part.split()[0] for block in _DECLARATIONS.findall(body) for part in block.split(";") if part.strip()]
    names = "|".join(map(re.escape, ["NEW", "OLD", *filter(None, arguments), *declared]))
    variable, numbers = (
        re.compile(rf"""(?<![\w."'])(?:{names})\b(?:\.{_NAME})?""", re.IGNORECASE),
        count(_FIRST_VARIABLE),
    )
    found = []
    for part in body.split(";"):
        if start := _START.search(part):
            text = _bracketed(part[start.start() :]) if start[0].startswith("(") else part[start.start() :]
            text = re.sub(
                r"^PERFORM\b", "SELECT", re.split(r"(?i)\bLOOP\b", _INTO.sub("", text))[0], flags=re.IGNORECASE
            )
            found.append(variable.sub(lambda _: f"${next(numbers)}", text))
    return found[:MAX_STATEMENTS]


def _bracketed(text: str) -> str:
    depth = 0
    for place, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if not depth:
            return text[1:place]
    return text
