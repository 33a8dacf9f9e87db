"""Turns a recorded statement into one that a read-only role can plan."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from sqlglot import exp

from monitor.errors import CannotSee
from monitor.sql.redaction import parameter_numbers, replace_parameters, without_literals
from profiler.statements.syntax import MAX_SQL_LENGTH, Unparsed, parse_statements

DEEP_OFFSET = 1000
MAX_TYPE_GUESSES = 12
"""Each wrong one is an error in the server's log."""

_WRAPPER = re.compile(r"^\s*(?:prepare\s.*?\bas|declare\s(?>.*?\bcursor\b).*?\bfor)\s+", re.IGNORECASE | re.DOTALL)
# pg_stat_statements writes $n even where the grammar wants a literal.
_TYPED_PARAMETER = re.compile(
    r"\b(interval|date|timestamptz|timestamp(?: with(?:out)? time zone)?|uuid|jsonb)\s+(\$\d+)", re.IGNORECASE
)
_EXTRACT_PARAMETER = re.compile(r"\bextract\s*\(\s*(\$\d+)\s+from\b", re.IGNORECASE)
_ANCHORED = re.compile(
    r"(?:[=<>]|\b(?:limit|offset|like|between|and|any\s*\())\s*\$(\d+)\b(?!\s*(?:[-+*/]|is\b))|\$(\d+)::", re.IGNORECASE
)
_COMMON_TYPES = ("integer", "text", "bigint", "timestamptz")
_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)


class NotPlannable(CannotSee):
    """The statement has no plan worth reading, or its text cannot be trusted."""


@dataclass(frozen=True)
class ReadingForm:
    sql: str
    unqualified_tables: frozenset[str]
    has_offset: bool = False
    """A deep one, or one whose size was not seen."""


def parseable(text: str) -> str:
    text = _EXTRACT_PARAMETER.sub(r"date_part(\1,", _TYPED_PARAMETER.sub(r"(\2::\1)", _WRAPPER.sub("", text)))
    return text.strip().rstrip(";")


def reading_form(text: str) -> ReadingForm:
    """A write becomes the SELECT that finds its rows: EXPLAIN of the write itself needs the right to write."""
    if len(text) > MAX_SQL_LENGTH:
        raise NotPlannable(f"its text is over {MAX_SQL_LENGTH:,} characters long")
    text = parseable(text)
    try:
        parsed = parse_statements(text)
    except Unparsed as failure:
        if without_literals(text).lower().startswith(("select", "with")):
            return ReadingForm(renumbered(text), frozenset())
        raise NotPlannable(str(failure)) from None
    if len(parsed) != 1:
        raise NotPlannable("its text is not one statement")
    (tree,) = parsed
    query = _rows_wanted_by(tree.copy())
    sql = text if query == tree else query.sql(dialect="postgres", comments=False)
    own_names = {cte.alias for cte in query.find_all(exp.CTE)}
    tables = frozenset(
        table.name if table.this.quoted else table.name.lower()
        for table in query.find_all(exp.Table)
        if isinstance(table.this, exp.Identifier) and not table.db and table.name not in own_names
    )
    skips = [offset.expression for offset in query.find_all(exp.Offset)]
    return ReadingForm(renumbered(sql), tables, any(not skip.is_int or skip.to_py() >= DEEP_OFFSET for skip in skips))


def _rows_wanted_by(tree: exp.Expr) -> exp.Query:
    if nested := [cte.this for cte in tree.find_all(exp.CTE) if isinstance(cte.this, _WRITES)]:
        query, ctes = _rows_wanted_by(nested[0].copy()), [c for c in tree.find_all(exp.CTE) if c.this not in nested]
    elif isinstance(tree, exp.Update | exp.Delete):
        query, ctes = _rows_to_change(tree), _ctes(tree)
    elif isinstance(tree, exp.Insert | exp.Create) and isinstance(tree.expression, exp.Query):
        query, ctes = tree.expression, _ctes(tree)
    elif isinstance(tree, exp.Query):
        query, ctes = tree, []
    else:
        raise NotPlannable("it looks for no rows")
    if ctes:
        query.set("with_", exp.With(expressions=[*ctes, *_ctes(query)]))
    for part in list(query.find_all(exp.Lock, exp.Into)):
        part.pop()
    return query


def _ctes(tree: exp.Expr) -> list[exp.CTE]:
    return list(tree.args["with_"].expressions) if tree.args.get("with_") else []


def _rows_to_change(write: exp.Update | exp.Delete) -> exp.Select:
    table = write.this
    # ctid, since SELECT 1 could be answered from an index alone, which no write can.
    name = table.args["alias"].this if table.args.get("alias") else table.this
    query = exp.select(exp.column("ctid", table=name.copy())).from_(table)
    others = write.args.get("using") or ([write.args["from_"].this] if write.args.get("from_") else [])
    for other in others:
        query.append("joins", exp.Join(this=other))
    query.set("where", write.args.get("where"))
    return query


def typed_variants(sql: str) -> Iterator[str]:
    """Guesses at the types of the parameters that nothing beside them gives one: all alike, and then one at a time."""
    loose = sorted(
        parameter_numbers(sql) - {int(number) for found in _ANCHORED.findall(sql) for number in found if number}
    )
    groups = [loose, *([number] for number in loose if len(loose) > 1)] if loose else []
    for group, type in islice(product(groups, _COMMON_TYPES), MAX_TYPE_GUESSES):
        yield replace_parameters(sql, {number: f"(${number}::{type})" for number in group})


def renumbered(sql: str) -> str:
    """The server cannot give a type to a $n that is skipped."""
    return replace_parameters(sql, {old: f"${new}" for new, old in enumerate(sorted(parameter_numbers(sql)), 1)})
