"""What the counters and the statistics say of one table that a statement reads, where no plan can be had."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from monitor.db.catalog import Relation
from monitor.db.connection import Reader
from monitor.db.role_functions import ColumnShape
from monitor.sql.tokens import tokens_of
from monitor.workload.statements import StatementLoad
from profiler.plans.conditions import Condition, Test, index_key
from profiler.plans.index_design import (
    GUESSED_SHARES,
    SORTABLE_ROWS,
    SPARED_SHARE,
    IndexDesign,
    can_be_indexed,
    choose_keys,
    design_of,
)
from profiler.plans.lookups import UNCOUNTED_LIST, Lookup

MIN_CHANGED_ROWS = 200
"""The planner is often out by fewer, and still chooses well."""
REPLACED_SHARE = 0.5
COVERED_SHARE = 0.9
"""If the common values cover this much of a column, the planner takes any other value for very rare."""
IN_ORDER = 0.9
"""The correlation from which a column's new values lie beyond all that the planner knows."""


@dataclass(frozen=True)
class Staleness:
    part: Relation
    changed_rows: float
    column: str | None = None
    """One that the statement tests, and whose new values the planner takes for very rare. None if most rows are new."""


@dataclass(frozen=True)
class CountedLookup:
    lookup: Lookup
    shapes: dict[int, dict[str, ColumnShape]]
    """By partition."""
    rows_read: dict[int, float]
    """Of each partition, for each call, by the table's and its indexes' counters."""

    @property
    def busiest(self) -> Relation:
        return max(self.lookup.table.parts, key=lambda part: self.rows_read.get(part.oid, 0))

    def shape(self, condition: Condition, part: Relation | None = None) -> ColumnShape | None:
        column = self.lookup.table.columns.get(condition.key)
        return self.shapes.get((part or self.busiest).oid, {}).get(column.bare_name) if column else None

    def share(self, conditions: Sequence[Condition]) -> float:
        """Of the rows, those that pass for average values."""
        lookups = max((condition.lookups for condition in conditions), default=1)
        return min(1.0, lookups * prod(map(self._usual_share, conditions)))

    def _usual_share(self, condition: Condition) -> float:
        if condition.test is not Test.EQUAL or not (shape := self.shape(condition)):
            return GUESSED_SHARES[condition.test]
        distinct = shape.distinct_among(rows_in(self.busiest))
        return shape.null_share if condition.operator == "IS NULL" else (1 - shape.null_share) / distinct

    def greatest_share(self, conditions: Sequence[Condition]) -> float:
        """Whatever the values, and however the columns depend on each other."""
        known = [
            (c, shape)
            for c in conditions
            if c.test is Test.EQUAL and c.operator != UNCOUNTED_LIST and (shape := self.shape(c))
        ]
        shares = (c.lookups * max(self._usual_share(c), *shape.common_shares[:1], 0) for c, shape in known)
        return min([1.0, *shares])

    @cached_property
    def staleness(self) -> Staleness | None:
        found = (self._staleness_of(part) for part in self.lookup.table.parts if part.oid in self.shapes)
        return max(filter(None, found), key=lambda one: one.changed_rows, default=None)

    def _staleness_of(self, part: Relation) -> Staleness | None:
        if (changed := _changed_rows(part)) < MIN_CHANGED_ROWS:
            return None
        if changed >= REPLACED_SHARE * rows_in(part):
            return Staleness(part, changed)
        for condition in self.lookup.conditions:
            if shape := self.shape(condition, part):
                is_closed_set = condition.test is Test.EQUAL and sum(shape.common_shares) >= COVERED_SHARE
                if is_closed_set or (condition.test is Test.RANGE and abs(shape.correlation or 0) >= IN_ORDER):
                    return Staleness(part, changed, condition.key)
        return None


def rows_in(part: Relation) -> float:
    by_size = part.planner_rows * part.pages / part.planner_pages if part.planner_pages > 0 else 0
    return max(by_size, part.planner_rows) if by_size > 0 else max(0, part.live_rows)


def _changed_rows(part: Relation) -> float:
    if part.planner_rows <= 0:
        return rows_in(part)
    grown = rows_in(part) - part.planner_rows
    # Rows that were written in the same transaction as the ANALYZE are counted as changed after it.
    has_traces = grown > 0 or part.dead_rows > 0 or part.vacuumed_at is not None
    return max(grown, min(part.unanalyzed_rows, rows_in(part)) if has_traces else 0)


def design_without_plan(
    reader: Reader, counted: CountedLookup, others: Sequence[CountedLookup], statement: StatementLoad
) -> IndexDesign | None:
    lookup, table = counted.lookup, counted.lookup.table
    rows = sum(map(rows_in, table.parts))
    read = sum(min(counted.rows_read.get(part.oid, 0), rows_in(part)) for part in table.parts)
    if statement.calls:
        # The counters are those of all statements. This one cannot have read more than its blocks hold.
        read = min(read, statement.per_call.blocks * rows / max(1, table.pages))
    usable = [
        _as_indexed(condition, counted)
        for condition in _with_joins(counted, others, set())
        if can_be_indexed(reader, condition, table)
    ]
    # A policy adds conditions that the text does not show, so the rows returned say nothing of those that it does.
    returned = statement.per_call.rows if statement.calls and not table.relation.has_row_security else None
    is_measured = returned is not None and lookup.returns_all_found and len(usable) == len(lookup.conditions)
    chosen = choose_keys(usable, counted.share, rows, keep_all=is_measured)
    needed = rows * counted.share(chosen)
    is_certain = not counted.staleness and counted.greatest_share(chosen) * rows <= (1 - SPARED_SHARE) * read

    equal = [c for c in usable if c.operator in ("=", "IS", "IS NULL") and c.lookups == 1 and c in lookup.conditions]
    first_sort_key = lookup.order[0].removesuffix(" DESC") if lookup.order else None
    only_ordering_is_left = not lookup.has_other_conditions and all(
        c in equal or (c.test is Test.RANGE and c.key == first_sort_key) for c in lookup.conditions
    )
    if lookup.order and needed > SORTABLE_ROWS and only_ordering_is_left and returned is not None:
        return design_of(equal, lookup.order, read, returned, len(others) > 1)
    if is_measured and returned is not None and (not is_certain or returned > needed):
        needed, is_certain = returned, True
    return design_of(chosen, (), read, needed, not is_certain or not statement.calls) if chosen else None


def _with_joins(counted: CountedLookup, others: Sequence[CountedLookup], passed: set[Lookup]) -> list[Condition]:
    """A join narrows a table as far as the other side is narrowed."""
    conditions = list(counted.lookup.conditions)
    for condition, lookup in counted.lookup.joins:
        if lookup not in passed:
            other = next(one for one in others if one.lookup is lookup)
            share = other.greatest_share(_with_joins(other, others, {*passed, counted.lookup}))
            if share < 1:
                conditions.append(replace(condition, lookups=max(1, share * sum(map(rows_in, lookup.table.parts)))))
    return conditions


def _as_indexed(condition: Condition, counted: CountedLookup) -> Condition:
    """The server spells an expression with casts and brackets of its own."""

    def bare(key: str) -> list[str]:
        kept, is_type = [], False
        for token in tokens_of(key):
            is_type = token.word == "::" or (is_type and token.is_name)
            kept += [] if is_type or token.word in ("(", ")") else [token.text]
        return kept

    keys = (index_key(key) for index in counted.lookup.table.indexes for key in index.keys)
    return replace(condition, key=next((key for key in keys if bare(key) == bare(condition.key)), condition.key))
