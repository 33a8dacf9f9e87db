"""Decides whether a user's SQL expression may be evaluated.

READ ONLY is no boundary: a function can still drop a slot or reset statistics inside it.
"""

import re
from dataclasses import dataclass

from monitor.connection import Query, Reader
from monitor.redaction import without_literals

_CALL = re.compile(r'(?:"((?:[^"]|"")+)"|([^\W\d][\w$]*))\s*\(')
_SUBQUERY = re.compile(r"\b(?:select|table|subplan|initplan)\b", re.IGNORECASE)
# Built in and not volatile, but they run a query or reach into the server.
_REACHING = re.compile(r"^pg_|^lo_|_to_xml|^ts_(stat|rewrite)$")


@dataclass(frozen=True)
class FunctionTraits:
    name: str
    is_built_in: bool
    may_be_volatile: bool
    may_be_immutable: bool


_TRAITS_QUERY = Query("function_traits", FunctionTraits)


def names_called(expression: str) -> list[str]:
    """Words that look like calls and are none, such as ANY and COALESCE, are in no catalog and drop out there."""
    return sorted(
        {quoted.replace('""', '"') or bare.lower() for quoted, bare in _CALL.findall(without_literals(expression))}
    )


def functions_in(reader: Reader, expression: str) -> list[FunctionTraits]:
    return reader.rows(_TRAITS_QUERY, names=names) if (names := names_called(expression)) else []


def may_evaluate(reader: Reader, expression: str) -> bool:
    """Only built-in functions that change nothing, and no subquery."""
    if _SUBQUERY.search(re.sub(r'"(?:[^"]|"")*"', "", without_literals(expression))):
        return False
    return all(
        function.is_built_in and not function.may_be_volatile and not _REACHING.search(function.name)
        for function in functions_in(reader, expression)
    )
