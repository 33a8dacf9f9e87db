"""Turns a recorded statement into one that a read-only role can plan."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from sqlglot import exp

from monitor.errors import CannotSee
from monitor.sql.classification import wrapper_length
from monitor.sql.parser import Kind
from monitor.sql.tokens import (
    VALUE,
    Token,
    parameter_number,
    parameter_numbers,
    replace_parameters,
    spliced,
    text_of,
    tokens_of,
    words_of,
)
from profiler.statements.syntax import MAX_SQL_LENGTH, Unparsed, parse_statements

DEEP_OFFSET = 1000
MAX_TYPE_GUESSES = 12
"""Each wrong one is an error in the server's log."""

_KEYWORD_TYPES = (
    "timestamp with time zone", "timestamp without time zone", "timestamp", "time", "interval", "numeric", "json",
    "text",
)  # fmt: skip
_GIVE_TYPE = ("=", "<", ">", "<=", ">=", "<>", "!=", "@>", "limit", "offset", "like", "between", "and")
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
    """Without PREPARE or DECLARE, and valid where pg_stat_statements wrote $n for what must be a literal."""
    tokens = tokens_of(text)
    words = [token.word for token in tokens]
    first = wrapper_length(words)
    edits = [(0, tokens[first - 1].end, "")] if first else []
    for place, token in enumerate(tokens):
        if place <= first or token.kind is not Kind.PARAMETER:
            continue
        if words[place - 2 : place + 2] == ["extract", "(", VALUE, "from"]:
            edits.append((tokens[place - 2].start, tokens[place + 1].end, f"date_part({token.text},"))
        elif type := _type_at_end(tokens[max(0, place - 4) : place]):
            edits.append((type[0].start, token.end, f"({token.text}::{text_of(text, type)})"))
    return spliced(text, edits).strip().rstrip(";")


def _type_at_end(tokens: list[Token]) -> list[Token]:
    """The type name that these tokens end with, if any. Nothing else puts a name directly before a value."""
    words = [token.word for token in tokens]
    if tokens[-1].kind is Kind.NAME:
        return tokens[-3:] if words[-2:-1] == ["."] else tokens[-1:]
    types = (type.split() for type in _KEYWORD_TYPES)
    return next((tokens[-len(type) :] for type in types if words[-len(type) :] == type), [])


def reading_form(text: str) -> ReadingForm:
    """A write becomes the SELECT that finds its rows: EXPLAIN of the write itself needs the right to write."""
    if len(text) > MAX_SQL_LENGTH:
        raise NotPlannable(f"its text is over {MAX_SQL_LENGTH:,} characters long")
    text = parseable(text)
    try:
        parsed = parse_statements(text)
    except Unparsed as failure:
        if words_of(text)[:1] in (["select"], ["with"]):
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
    loose = sorted(parameter_numbers(sql) - set(_typed_parameters(sql)))
    groups = [loose, *([number] for number in loose if len(loose) > 1)] if loose else []
    for group, type in islice(product(groups, _COMMON_TYPES), MAX_TYPE_GUESSES):
        yield replace_parameters(sql, {number: f"(${number}::{type})" for number in group})


def _typed_parameters(sql: str) -> Iterator[int]:
    """Those that are cast, or that take their type from what they are compared with."""
    tokens = tokens_of(sql)
    words = ["", "", *(token.word for token in tokens), ""]
    for token, earlier, before, after in zip(tokens, words, words[1:], words[3:], strict=False):
        is_compared = before in _GIVE_TYPE or (earlier, before) == ("any", "(")
        if token.kind is Kind.PARAMETER and (
            after == "::" or (is_compared and after not in ("+", "-", "*", "/", "is"))
        ):
            yield parameter_number(token)


def renumbered(sql: str) -> str:
    """The server cannot give a type to a $n that is skipped."""
    return replace_parameters(sql, {old: f"${new}" for new, old in enumerate(sorted(parameter_numbers(sql)), 1)})
