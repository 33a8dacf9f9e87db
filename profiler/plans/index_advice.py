"""The indexes that would serve one access to a table, judged on a sample of its rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from monitor.db.reader import Reader
from monitor.host.server_size import PAGE_BYTES
from monitor.sql.index_definitions import key_of
from monitor.sql.parser import Kind
from monitor.sql.tokens import VALUE, has_phrase, tokens_of, words_of
from monitor.workload.statements import StatementLoad
from profiler.plans.accesses import Access
from profiler.plans.conditions import Condition, Test, distance_in, index_key
from profiler.plans.constants import Constants
from profiler.plans.explain import Plan
from profiler.plans.index_design import (
    GUESSED_SHARES,
    MAX_KEYS,
    MIN_GAIN,
    PARTIAL_SHARE,
    SORTABLE_ROWS,
    SPARED_SHARE,
    IndexDesign,
    as_partial,
    choose_keys,
    design_of,
    with_columns,
)
from profiler.plans.index_keys import KeyRules
from profiler.plans.index_size import entry_bytes
from profiler.plans.sampling import TableSample

MAX_STATES = 20
"""A column with more values holds ids or names, and one that was asked for so far says nothing of the next."""
MAX_ARMS = 6
MAX_INCLUDED = 3
VISIBLE_SHARE = 0.9
"""Of a table's pages. With fewer all-visible, an index-only scan still fetches many rows."""
COVERING_GAIN = 5
"""Times fewer blocks."""

_BOUNDED_TYPES = (
    "smallint", "integer", "bigint", "numeric", "real", "double precision", "money", "boolean", "uuid", "date",
    "timestamp with time zone", "timestamp without time zone", "interval",
)  # fmt: skip
"""Only these are included: a long value would make the write of its row fail."""
_PASSING = ("Scan", "Sort", "Append", "Result", "Limit", "BitmapAnd", "BitmapOr")


class _Narrowing:
    """The share of a table's rows that a set of conditions leaves."""

    def __init__(self, sample: TableSample) -> None:
        self._sample = sample
        self._counted: dict[frozenset[Condition], float] = {}

    def is_guess(self, condition: Condition) -> bool:
        if self._sample.can_count(condition):
            return False
        if condition.arms:
            return any(self.is_guess(one) for arm in condition.arms for one in arm)
        return not (condition.test is Test.EQUAL and self._sample.can_evaluate(condition.key))

    def share(self, conditions: Sequence[Condition]) -> float:
        if (known := frozenset(conditions)) not in self._counted:
            self._counted[known] = self._share(conditions)
        return self._counted[known]

    def _share(self, conditions: Sequence[Condition]) -> float:
        counted = [c for c in conditions if self._sample.can_count(c)]
        keyed = [c for c in conditions if c not in counted and not c.arms and not self.is_guess(c)]
        share = self._sample.share(counted, [c.key for c in keyed]) if counted or keyed else 1.0
        for one in (c for c in conditions if c not in counted and c not in keyed):
            share *= min(1.0, sum(map(self.share, one.arms))) if one.arms else GUESSED_SHARES.get(one.test, 1)
        return min(1.0, share * max((condition.lookups for condition in conditions), default=1))


def design_for_walk(access: Access, rows_needed: float) -> IndexDesign | None:
    """For a plan that walks an index in the wanted order and filters it: the rows of each value, in that order."""
    equal = dict.fromkeys(one.column for one in access.costliest.by_filter if one.column and one.operator == "=")
    if not equal or not (walked := access.walked_order) or walked[0] in equal:
        return None
    keys = (*equal, walked[0])
    design = IndexDesign("btree", keys, keys, len(equal), (), access.table.rows, rows_needed, False, ordered_keys=1)
    return with_columns(design, access.table)


def design_indexes(
    reader: Reader, access: Access, plan: Plan, statement: StatementLoad, constants: Constants
) -> list[IndexDesign]:
    """One at most, except for an OR, which needs one for each arm."""
    return _Designer(reader, access, plan, statement, constants).designs()


class _Designer:
    def __init__(self, reader: Reader, access: Access, plan: Plan, statement: StatementLoad, constants: Constants):
        self._access, self._plan, self._statement, self._constants = access, plan, statement, constants
        self._rules = KeyRules(reader, access.table, plan.settings)
        columns = [column for condition in access.conditions for column in condition.columns]
        self._sample = TableSample(reader, [scan.part for scan in access.scans], columns, plan.settings)
        self._narrowing = _Narrowing(self._sample)
        self._share = self._narrowing.share
        self._returned = statement.rows / statement.calls if statement.calls else None

    def designs(self) -> list[IndexDesign]:
        design = self._by_keys()
        left = design.rows_needed if design else math.inf
        # A call that stops at its LIMIT returns few rows, however many an index would give it to sort.
        if design and self._order and self._is_cut_off and not any(map(self._narrowing.is_guess, self._chosen)):
            left = max(left, self._rows(self._chosen))
        if not design or left > SORTABLE_ROWS or not design.spares_most_rows:
            for rival in (self._by_order(design), *self._by_arms()):
                if rival and rival[0].rows_needed * MIN_GAIN <= left:
                    return list(map(self._finished, rival))
        return [self._covering(self._finished(design))] if design else []

    def _can_index(self, condition: Condition) -> bool:
        return self._rules.use_of(condition) is not None and not self._constants.vary_in(condition.key)

    def _rows(self, conditions: Sequence[Condition]) -> float:
        return self._sample.table_rows * self._share(conditions)

    @cached_property
    def _rows_read(self) -> float:
        """An index that is not entered by its first key is read from end to end."""
        scan = self._access.costliest
        indexes = [index for index in self._access.table.indexes_on(scan.part) if index.bare_name in scan.index_names]
        tested = {condition.key for condition in scan.by_index}
        seeks = not scan.by_index or "" in tested or any(index_key(index.keys[0]) in tested for index in indexes)
        return self._rows(scan.by_index if seeks else ())

    @cached_property
    def _fixed(self) -> list[Condition]:
        """The conditions that would make a good predicate, each as if it were an equality."""
        conditions = self._access.conditions
        fixed = [
            replace(one, test=Test.EQUAL, key=one.columns[0])
            for one in conditions
            if self._constants.hold_for(one) and sum(one.columns[0] in other.columns for other in conditions) == 1
            if self._sample.can_count(one) and self._share([one]) * MIN_GAIN <= 1 and self._tests_a_state(one)
        ]
        fixed = [one for one in fixed if self._rules.use_of(one)]
        return fixed if fixed and self._share(fixed) <= PARTIAL_SHARE else []

    def _tests_a_state(self, condition: Condition) -> bool:
        if VALUE not in words_of(condition.text):
            return True
        column = self._access.table.columns[condition.columns[0]]
        count = len(self._sample.frequent_values(column.name, MAX_STATES + 1))
        # A value that is as common as the others is one tenant or one region, and the others will be asked for too.
        is_rare = condition.is_exclusion or self._share([condition]) * count * MIN_GAIN <= 1
        return is_rare and count <= MAX_STATES and not column.type.startswith(("date", "time"))

    @cached_property
    def _conditions(self) -> list[Condition]:
        fixed = {condition.text: condition for condition in self._fixed}
        return [fixed.get(condition.text, condition) for condition in self._access.conditions]

    @cached_property
    def _found(self) -> float | None:
        """The rows that pass all conditions, where a call returns every one of them. That outranks any estimate."""
        nodes = [node.type for node in self._plan.root.walk()]
        if self._returned is None or self._plan.form.has_offset or not all(n.endswith(_PASSING) for n in nodes):
            return None
        return None if self._is_cut_off and any(node.endswith("Sort") for node in nodes) else self._returned

    @cached_property
    def _is_cut_off(self) -> bool:
        is_limited = any(node.type == "Limit" for node in self._plan.root.walk())
        return is_limited and (self._returned or 0) * MIN_GAIN > _limit_of(self._plan.form.sql)

    @cached_property
    def _is_measured(self) -> bool:
        return self._found is not None and all(map(self._can_index, self._conditions))

    @cached_property
    def _chosen(self) -> list[Condition]:
        usable = list(filter(self._can_index, self._conditions))
        return choose_keys(usable, self._share, self._sample.table_rows, keep_all=self._is_measured) if usable else []

    def _by_keys(self) -> IndexDesign | None:
        if not (chosen := self._chosen):
            return None
        needed, is_guess = self._rows(chosen), any(map(self._narrowing.is_guess, chosen))
        if self._is_measured and self._found is not None and not all(map(self._sample.can_count, chosen)):
            needed, is_guess = self._found, False
        return design_of(self._rules, chosen, (), self._rows_read, needed, is_guess)

    @cached_property
    def _order(self) -> tuple[str, ...]:
        access = self._access
        order = access.order or self._order_of_its_index()
        is_looked_up = access.ordered_join and any(one.is_join for one in access.costliest.by_index)
        if self._plan.form.has_offset or is_looked_up or len(order) > MAX_KEYS:
            return ()
        for key in (self._as_condition(key_of(text).expression, Test.RANGE) for text in order):
            # A value in a sort key, unless it names a member of a document, is usually what is searched for.
            words = words_of(key.key)
            if not self._can_index(key) or any(one == VALUE and before != "->>" for before, one in pairwise(words)):
                return ()
        return order

    def _order_of_its_index(self) -> tuple[str, ...]:
        """Where the plan walks an index for its order alone, and filters what it finds."""
        scan = self._access.costliest
        is_limited = scan.node.parent is not None and scan.node.parent.type == "Limit"
        if not is_limited or scan.by_index or not has_phrase(self._plan.form.sql, "order by"):
            return ()
        walked = (one for one in self._access.table.indexes_on(scan.part) if one.bare_name in scan.index_names)
        return tuple(key.spelled for index in walked for key in index.shape.keys)

    def _as_condition(self, expression: str, test: Test, operator: str = "") -> Condition:
        columns = tuple(token.text for token in tokens_of(expression) if token.text in self._access.table.columns)
        return Condition(f"{expression} {operator}", columns, test, index_key(expression), operator)

    def _by_order(self, by_keys: IndexDesign | None) -> list[IndexDesign]:
        """Equalities and then the sort keys. The scan stops once enough rows have passed the other conditions."""
        access, join = self._access, self._access.ordered_join
        wanted = self._plan.root.rows if self._returned is None else self._returned
        if len(access.order) == 1 and not access.conditions and (text := distance_in(access.order[0])):
            nearest = self._as_condition(text, Test.PATTERN, "<->")
            is_usable = self._can_index(nearest) and not key_of(access.order[0]).is_descending
            return [design_of(self._rules, [nearest], (), self._rows_read, wanted, False)] if is_usable else []
        # If the planner passes over an index that finds the rows, its estimate is what is wrong.
        if not self._order or (by_keys and not access.order and not by_keys.parts_without(access.table)):
            return []
        first_sort_key = index_key(key_of(self._order[0]).expression)
        own = [one for one in self._conditions if one not in access.by_join]
        tested = [one for one in own if not (one.test is Test.RANGE and one.key == first_sort_key)]
        # After IS NULL or a list, an index does not give its rows in the order of the next key.
        equal = [
            one
            for one in tested
            if one in self._fixed or (one.operator in ("=", "IS") and not one.text.endswith("NULL"))
            if self._can_index(one) and (not one.is_self_contained or self._share([one]) * MIN_GAIN <= 1)
        ]
        rest = [one for one in tested if one not in equal]
        passing = self._share(tested) / self._share(equal) if rest and self._share(equal) else 1
        joined = min(1.0, join.rows / max(1, sum(scan.node.rows for scan in access.scans))) if join else 1
        if passing * joined < 1 - SPARED_SHARE:
            return []
        is_guess = any(map(self._narrowing.is_guess, rest)) or joined * MIN_GAIN < 1
        equal.sort(key=lambda one: self._share([one]))
        return [design_of(self._rules, equal, self._order, self._rows_read, wanted / passing / joined, is_guess)]

    def _by_arms(self) -> list[list[IndexDesign]]:
        """For each OR, the indexes that its arms lack."""
        filters = self._access.costliest.by_filter
        return [self._for_each_arm(one) for one in filters if 0 < len(one.arms) <= MAX_ARMS]

    def _for_each_arm(self, either: Condition) -> list[IndexDesign]:
        table, usable = self._access.table, [list(filter(self._can_index, arm)) for arm in either.arms]
        if not all(usable):
            return []
        arms = [choose_keys(arm, self._share, self._sample.table_rows, keep_all=False) for arm in usable]
        if not all(arms):
            return []
        needed, is_guess = sum(map(self._rows, arms)), any(self._narrowing.is_guess(c) for arm in arms for c in arm)
        others = [one for one in self._conditions if one != either]
        if is_guess and self._found is not None and not any(map(self._narrowing.is_guess, others)):
            needed, is_guess = self._found / max(self._share(others), 1 / max(1, self._sample.size)), False
        designs: dict[tuple[str, ...], IndexDesign] = {}
        for arm, chosen in zip(either.arms, arms, strict=True):
            design = design_of(self._rules, chosen, (), self._rows_read, needed, is_guess)
            design = replace(design, conditions=(*arm, *others))
            on_part = table.indexes_on(self._access.costliest.part)
            if not any(index.is_valid and design.is_served_by(index) for index in on_part):
                designs[design.spelled_keys] = design
        return list(designs.values())

    def _finished(self, design: IndexDesign) -> IndexDesign:
        by_key: dict[str, list[Condition]] = {}
        for one in self._conditions:
            if one.test in (Test.EQUAL, Test.RANGE) and self._can_index(one) and not self._narrowing.is_guess(one):
                by_key.setdefault(one.key, []).append(one)
        is_generic = any(one.parameter for one in self._conditions)
        design = replace(
            design,
            conditions=design.conditions or self._access.conditions,
            needs_new_sessions=design.method != "btree" and is_generic and bool(self._order_of_its_index()),
            key_shares=tuple((key, self._share(conditions)) for key, conditions in by_key.items()),
        )
        if not self._fixed:
            return design
        return as_partial(design, self._access.table, self._fixed, self._share(self._fixed), self._order)

    def _covering(self, design: IndexDesign) -> IndexDesign:
        """With the few other columns that the query uses, if it would still fetch many rows only to sum them up."""
        access, statement, table = self._access, self._statement, self._access.table
        in_keys = {key.expression for key in design.shape.keys} | {one.key for one in self._fixed}
        included = tuple(name for name in access.wanted_columns if name not in in_keys)
        parts = [scan.part for scan in access.scans]
        # A row that was changed since the last VACUUM takes its page out of the visibility map.
        visible = sum(max(0, part.visible_pages - part.dead_rows) for part in parts)
        if not (
            design.method == "btree"
            and design.rows_needed > max(SORTABLE_ROWS, statement.per_call.rows / (1 - SPARED_SHARE))
            and not design.is_guess
            and statement.command == "SELECT"
            and not has_phrase(statement.text, "for update", "for no key", "for share", "for key")
            and 0 < len(included) <= MAX_INCLUDED
            and all(table.columns[name].type in _BOUNDED_TYPES for name in included)
            and visible >= VISIBLE_SHARE * sum(part.pages for part in parts)
        ):
            return design
        covering = with_columns(replace(design, included=included), table)
        if design.spares_most_rows:
            return covering
        index_blocks = design.rows_needed * entry_bytes(table, covering.shape) / PAGE_BYTES
        blocks, scan = statement.per_call.blocks, access.costliest
        # With more blocks than rows, it is not the fetches that cost.
        is_fetching = (
            bool(scan.by_index) and scan.node.type != "Index Only Scan" and blocks <= MIN_GAIN * design.rows_read
        )
        is_gain = blocks * access.cost_share >= COVERING_GAIN * index_blocks
        return replace(covering, heap_blocks=blocks) if is_fetching and is_gain else design


def _limit_of(query: str) -> int:
    """The least that its LIMIT can be."""
    tokens = tokens_of(query)
    counts = [token for before, token in pairwise(tokens) if before.word in ("limit", "first", "next")]
    return min((int(one.text) if one.kind is Kind.LITERAL and one.text.isdigit() else 1 for one in counts), default=1)
