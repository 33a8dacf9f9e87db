"""Values for a statement's parameters. A driver sends them apart from the text, so they are drawn from the tables."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise

from monitor.db.reader import Reader
from monitor.sql.parser import Kind
from monitor.sql.tokens import parameter_number, parameter_numbers, tokens_of
from monitor.workload.statements import StatementLoad
from profiler.plans.accesses import Access
from profiler.plans.conditions import Condition, Test
from profiler.plans.explain import Plan
from profiler.plans.sampling import TableSample

Values = tuple[str | None, ...]
"""For $1, $2 and so on. They are row values, so they go nowhere but back to the server."""

MAX_LIST_LENGTH = 100
SEARCHED_LENGTH = 6
"""Of the text between the wildcards of a LIKE."""
_UUID_LENGTH = 36
_LIKE = ("~~", "~~*")


class Draw(Enum):
    ORDINARY = auto()
    MOST_COMMON = auto()
    """Or, for a range, the newest."""
    FAR_END = auto()
    """Of the row that a scan in the order of an index meets last."""
    RARE = auto()
    """A sample seldom has a rare value, so one that no row has stands for it."""


def drawn_values(reader: Reader, plan: Plan, accesses: Sequence[Access], statement: StatementLoad) -> Iterator[Values]:
    """One set for each `Draw`. A parameter that no scan tests stays NULL, and is at last tried as a join's key."""
    count, drawn = len(parameter_numbers(plan.form.sql)), list[Values]()
    for draw in Draw if count else (Draw.ORDINARY,):
        if draw is Draw.FAR_END and not any(access.walked_order for access in accesses):
            continue
        values = dict(_row_limits(plan.form.sql, statement))
        for access in accesses if count else ():
            for conditions in _ways_to_match(access):
                values = dict(_values_for(reader, plan, access, conditions, statement, draw)) | values
        drawn.append(tuple(values.get(number) for number in range(1, count + 1)))
        yield drawn[-1]
    if None in drawn[0] and (key := _join_key(reader, plan, accesses)):
        yield tuple(key if value is None else value for value in drawn[0])


def _join_key(reader: Reader, plan: Plan, accesses: Sequence[Access]) -> str | None:
    """For a parameter that reaches the tables by a join, as the start of a recursive query does."""
    for access in accesses:
        for column in (one.column for one in access.costliest.by_index if one.is_join and one.column):
            sample = TableSample(reader, [one.part for one in access.scans], [column], plan.settings)
            if sample.can_evaluate(column) and (rows := sample.some_rows([column], (), (), 1)):
                return rows[0][0]
    return None


def _row_limits(query: str, statement: StatementLoad) -> Iterator[tuple[int, str]]:
    tokens = tokens_of(query)
    for before, token in pairwise(tokens):
        if token.kind is Kind.PARAMETER and before.word in ("limit", "first", "next"):
            yield parameter_number(token), str(max(1, math.ceil(statement.per_call.rows)))


def _ways_to_match(access: Access) -> list[tuple[Condition, ...]]:
    """A scan's conditions, and then each arm of an OR among them."""
    conditions = (*access.costliest.by_index, *access.costliest.by_filter)
    return [conditions, *(arm for condition in conditions for arm in condition.arms)]


def _values_for(
    reader: Reader, plan: Plan, access: Access, conditions: Sequence[Condition], statement: StatementLoad, draw: Draw
) -> Iterator[tuple[int, str]]:
    """One row meets all of the conditions, as the row that the application looks for does."""
    if not (tested := [condition for condition in conditions if condition.key and condition.parameter]):
        return
    columns = [column for condition in conditions for column in condition.columns]
    columns += [walked[0]] if (walked := access.walked_order) else []
    sample = TableSample(reader, [one.part for one in access.scans], columns, plan.settings)
    if not (tested := [condition for condition in tested if sample.can_evaluate(condition.key)]):
        return
    keys = list(dict.fromkeys(condition.key for condition in tested))
    length = min(MAX_LIST_LENGTH, max(math.ceil(statement.per_call.rows), *(len(_numbers(one)) for one in tested)))
    order = _extreme_first(tested) if draw is Draw.MOST_COMMON else []
    equal = [one.key for one in tested if one.test is Test.EQUAL]
    # An aggregate's result says nothing of how many rows its range holds.
    spanned = MAX_LIST_LENGTH if any(node.type == "Aggregate" for node in plan.root.walk()) else length
    if span := _bounded_key(tested) if draw is Draw.ORDINARY and spanned > 1 else None:
        order = [*(f"hashtext(({key})::text)" for key in equal), f"({span})"]
    if draw is Draw.FAR_END and walked:
        order = [f"{walked[0]} {'ASC' if walked[1] else 'DESC'} NULLS LAST"]
    rows = sample.some_rows(keys, list(filter(sample.can_count, conditions)), order, spanned if span else length)
    for condition in tested if rows else ():
        column = [row[keys.index(condition.key)] for row in rows[:length]]
        if draw is Draw.RARE and condition.operator == "=":
            column = [_unused_value(column[0])]
        if condition.key == span and "<" in condition.operator:
            # A range holds as many rows as a call returns. One of a single row would hide the work done for each.
            alike = (row for row in rows if all(row[keys.index(key)] == rows[0][keys.index(key)] for key in equal))
            column = [row[keys.index(span)] for row in alike][-1:]
        for place, number in enumerate(_numbers(condition)):
            yield number, _as_operand(condition, column, place)


def _bounded_key(tested: list[Condition]) -> str | None:
    """One that parameters bound on both sides."""
    lower, upper = ([one.key for one in tested if one.test is Test.RANGE and sign in one.operator] for sign in "><")
    return next((key for key in lower if key in upper), None)


def _numbers(condition: Condition) -> list[int]:
    return sorted(parameter_numbers(condition.operand))


def _extreme_first(tested: list[Condition]) -> list[str]:
    equal = ", ".join(f"({one.key})" for one in tested if one.test is Test.EQUAL)
    ranges = [f"({one.key}){' DESC' if '>' in one.operator else ''}" for one in tested if one.test is Test.RANGE]
    return [*([f"count(*) OVER (PARTITION BY {equal}) DESC"] if equal else []), *ranges]


def _unused_value(value: str) -> str:
    """It is of the same type, as far as its text shows."""
    return "-1" if value.isdigit() else value[:-4] + "ffff" if len(value) == _UUID_LENGTH else f"{value}~"


def _as_operand(condition: Condition, column: list[str], place: int) -> str:
    if condition.operator == "= ANY" and "ARRAY" not in condition.operand:
        elements = (value.replace("\\", "\\\\").replace('"', '\\"') for value in column)
        return "{" + ",".join(f'"{element}"' for element in elements) + "}"
    value = column[place % len(column)]
    if condition.operator in _LIKE:
        return f"%{value[-SEARCHED_LENGTH:].replace(chr(92), '_')}%"
    return value
