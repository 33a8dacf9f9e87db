"""What the counters and the statistics say of one table that a statement reads, where no plan can be had."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from monitor.db.catalog import Relation
from monitor.db.reader import Reader
from monitor.db.role_functions import ColumnShape
from monitor.sql.index_definitions import key_of
from monitor.workload.statements import StatementLoad
from profiler.plans.conditions import Condition, Test, index_key
from profiler.plans.index_design import (
    GUESSED_SHARES,
    PARTIAL_SHARE,
    SORTABLE_ROWS,
    SPARED_SHARE,
    IndexDesign,
    as_partial,
    choose_keys,
    design_of,
)
from profiler.plans.index_keys import KeyRules
from profiler.plans.index_matching import loose_spelling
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


def rows_read_by(statement: StatementLoad, counted: CountedLookup) -> float:
    """For each call."""
    table = counted.lookup.table
    read = sum(min(counted.rows_read.get(part.oid, 0), rows_in(part)) for part in table.parts)
    # The counters are those of all statements. This one cannot have read more than its blocks hold.
    in_its_blocks = statement.per_call.blocks * sum(map(rows_in, table.parts)) / max(1, table.pages)
    return min(read, in_its_blocks) if statement.calls else read


def designs_without_plan(
    reader: Reader, counted: CountedLookup, others: Sequence[CountedLookup], statement: StatementLoad
) -> list[IndexDesign]:
    lookup, table, rules = counted.lookup, counted.lookup.table, KeyRules(reader, counted.lookup.table)
    rows, read = sum(map(rows_in, table.parts)), rows_read_by(statement, counted)
    usable = [_as_indexed(one, counted) for one in _with_joins(counted, others, set()) if rules.use_of(one)]
    # A policy adds conditions that the text does not show, so the rows returned say nothing of those that it does.
    returned = statement.per_call.rows if statement.calls and not table.relation.has_row_security else None
    found = returned if lookup.returns_all_found else None
    is_measured = found is not None and len(usable) == len(lookup.conditions) and not lookup.alternatives
    chosen = choose_keys(usable, counted.share, rows, keep_all=is_measured)
    needed = rows * counted.share(chosen)
    is_certain = not counted.staleness and counted.greatest_share(chosen) * rows <= (1 - SPARED_SHARE) * read
    nulls = [one for one in usable if one.operator == "IS NULL" and counted.shape(one) and not counted.staleness]
    fixed = [one for one in nulls if counted.share([one]) <= PARTIAL_SHARE]

    def finished(design: IndexDesign) -> IndexDesign:
        design = replace(design, conditions=tuple(usable))
        return as_partial(design, table, fixed, counted.share(fixed), lookup.order) if fixed else design

    equal = [c for c in usable if c.operator in ("=", "IS") and c.lookups == 1 and c in lookup.conditions] + fixed
    first_sort_key = key_of(lookup.order[0]).expression if lookup.order else None
    only_ordering_is_left = not (lookup.has_other_conditions or lookup.alternatives) and all(
        c in equal or c in nulls or (c.test is Test.RANGE and c.key == first_sort_key) for c in lookup.conditions
    )
    if lookup.order and needed > SORTABLE_ROWS and only_ordering_is_left and returned is not None:
        return [finished(design_of(rules, equal, lookup.order, read, returned, len(others) > 1))]
    if lookup.alternatives and needed > (1 - SPARED_SHARE) * read:
        return _for_each_arm(rules, counted, read, None if lookup.conditions or lookup.alternatives[1:] else found)
    if is_measured and found is not None and (not is_certain or found > needed):
        needed, is_certain = found, True
    return (
        [finished(design_of(rules, chosen, (), read, needed, not (is_certain and statement.calls)))] if chosen else []
    )


def _for_each_arm(rules: KeyRules, counted: CountedLookup, read: float, found: float | None) -> list[IndexDesign]:
    rows = sum(map(rows_in, counted.lookup.table.parts))
    usable = [[_as_indexed(one, counted) for one in arm if rules.use_of(one)] for arm in counted.lookup.alternatives[0]]
    arms = [choose_keys(arm, counted.share, rows, keep_all=found is not None) for arm in usable]
    if not all(arms):
        return []
    needed = rows * sum(map(counted.share, arms)) if found is None else found
    designs = (design_of(rules, arm, (), read, needed, found is None) for arm in arms)
    return list({design.spelled_keys: design for design in designs}.values())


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
    keys = (index_key(key) for index in counted.lookup.table.indexes for key in index.keys)
    same = (key for key in keys if not condition.column and loose_spelling(key) == loose_spelling(condition.key))
    return replace(condition, key=next(same, condition.key))
