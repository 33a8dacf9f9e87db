"""The narrowest index that would serve one access to a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from monitor.db.catalog import Index, Relation, Table
from monitor.db.connection import Reader
from monitor.sql.names import names_called
from monitor.sql.tokens import VALUE, has_phrase, words_of
from monitor.workload.statements import StatementLoad
from profiler.plans.accesses import Access
from profiler.plans.conditions import Condition, Test, cast_of, index_key
from profiler.plans.explain import Plan
from profiler.plans.sampling import TableSample

MAX_KEYS = 4
MIN_GAIN = 2
FEW_ROWS = 20
"""A further key must halve the rows, and is not worth having once this few are left."""
SORTABLE_ROWS = 500
SPARED_SHARE = 0.95
"""Past a twentieth of the rows, fetching them one by one is no faster than the scan."""
GUESSED_SHARES = {Test.EQUAL: 0.005, Test.RANGE: 0.1, Test.PREFIX: 0.005, Test.CONTAINS: 0.005}
"""For a value that a driver sent apart from the text, where the sample cannot help."""

_COMPARISON_CASTS = ("numeric", "double precision", "bigint", "integer", "bpchar")
"""The server casts a column to these to match a value of the wrong type. The fix is in the query, not an index."""
_GIN_TYPES = ("jsonb", "tsvector")
_TEXT_TYPES = ("text", "character varying", "character")


@dataclass(frozen=True)
class IndexDesign:
    method: str
    keys: tuple[str, ...]
    spelled_keys: tuple[str, ...]
    """As CREATE INDEX takes them."""
    equal_keys: int
    """So many of the first keys are tested for equality, and may come in any order."""
    columns: tuple[str, ...]
    rows_read: float
    rows_needed: float
    is_guess: bool
    """`rows_needed` rests on a value that was never seen."""

    @classmethod
    def of_keys(cls, method: str, spelled_keys: tuple[str, ...]) -> "IndexDesign":
        """Enough of a design to compare with the indexes that exist."""
        keys = tuple(index_key(key.removesuffix(" DESC").removesuffix(" text_pattern_ops")) for key in spelled_keys)
        return cls(method, keys, spelled_keys, 0, (), 0, 0, False)

    @property
    def spares_most_rows(self) -> bool:
        return max(1, self.rows_needed) <= (1 - SPARED_SHARE) * self.rows_read

    def is_served_by(self, index: Index) -> bool:
        keys, equal = [index_key(key) for key in index.keys[: len(self.keys)]], self.equal_keys
        same_keys = set(keys[:equal]) == set(self.keys[:equal]) and keys[equal:] == list(self.keys[equal:])
        by_pattern = all(
            not spelled.endswith("_pattern_ops") or operator_class.endswith("_pattern_ops")
            for spelled, operator_class in zip(self.spelled_keys, index.operator_classes, strict=False)
        )
        same_method = index.method == self.method or (index.method == "hash" and equal == len(self.keys))
        return same_keys and by_pattern and same_method and index.predicate is None

    def parts_without(self, table: Table) -> list[Relation]:
        """An invalid equal index counts as there: it needs a rebuild, not a duplicate."""
        return [part for part in table.parts if not any(map(self.is_served_by, table.indexes_on(part)))]


class _Narrowing:
    """The share of a table's rows that a set of conditions leaves."""

    def __init__(self, sample: TableSample) -> None:
        self._sample = sample

    def is_guess(self, condition: Condition) -> bool:
        by_key = condition.test is Test.EQUAL and self._sample.can_evaluate(condition.key)
        return not by_key and not self._sample.can_count(condition)

    def share(self, conditions: Sequence[Condition]) -> float:
        counted = [c for c in conditions if self._sample.can_count(c)]
        keyed = [c for c in conditions if c not in counted and not self.is_guess(c)]
        share = self._sample.share(counted, [c.key for c in keyed]) if counted or keyed else 1.0
        for condition in conditions:
            share *= GUESSED_SHARES.get(condition.test, 1) if self.is_guess(condition) else 1
        return min(1.0, share * max((condition.lookups for condition in conditions), default=1))


def design_index(reader: Reader, access: Access, plan: Plan, statement: StatementLoad) -> IndexDesign | None:
    usable = [c for c in access.conditions if c.test is not Test.OTHER and can_be_indexed(reader, c, access.table)]
    order = () if plan.form.has_offset else access.order
    if not usable and not order:
        return None
    columns = [column for condition in access.conditions for column in condition.columns]
    sample = TableSample(reader, [scan.part for scan in access.scans], columns, plan.settings)
    narrowing = _Narrowing(sample)
    rows_read = sample.table_rows * narrowing.share(_conditions_that_seek(access))

    # The rows that a call really returned outrank any estimate, where every row found is a row returned.
    returned = statement.rows / statement.calls if statement.calls else None
    passing = ("Scan", "Sort", "Append", "Result", "Limit", "BitmapAnd", "BitmapOr")
    nodes = [node.type for node in plan.root.walk()]
    returns_all = all(node.endswith(passing) for node in nodes) and not ("Limit" in nodes and "Sort" in nodes)
    is_measured = (
        returned is not None and returns_all and not plan.form.has_offset and len(usable) == len(access.conditions)
    )

    chosen = choose_keys(usable, narrowing.share, sample.table_rows, keep_all=is_measured)
    needed, is_guess = sample.table_rows * narrowing.share(chosen), any(map(narrowing.is_guess, chosen))
    if is_measured and returned is not None and not all(map(sample.can_count, chosen)):
        needed, is_guess = returned, False
    design = design_of(chosen, (), rows_read, needed, is_guess)

    first_sort_key = order[0].removesuffix(" DESC") if order else None
    equal = [c for c in access.conditions if c in usable and c.operator in ("=", "IS") and c.lookups == 1]
    only_ordering_is_left = all(
        c in equal or (c.test is Test.RANGE and c.key == first_sort_key) for c in access.conditions
    )
    if order and needed > SORTABLE_ROWS and only_ordering_is_left:
        wanted = returned if returned is not None else plan.root.rows
        return design_of(equal, order, rows_read, wanted, False)
    return design if chosen else None


def can_be_indexed(reader: Reader, condition: Condition, table: Table) -> bool:
    types = {table.columns[name].type for name in condition.columns if name in table.columns}
    if len(types) == 0:  # A system column.
        return False
    if condition.test is Test.CONTAINS:
        return words_of(condition.key)[:3] == ["to_tsvector", "(", VALUE] or (
            bool(condition.column) and all(type in _GIN_TYPES or type.endswith("[]") for type in types)
        )
    if condition.column:
        # A number compared as text is the query's mistake: no index on the column would be used.
        return not condition.is_compared_as_text or types <= set(_TEXT_TYPES)
    if (cast := cast_of(condition.key)) and cast[0] in condition.columns and cast[1] in _COMPARISON_CASTS:
        return False
    # What is computed from a timestamptz depends on the session's time zone, so the server will not index it.
    zoned = "timestamp with time zone" in types and not has_phrase(condition.key, "at time zone")
    never_immutable = """SELECT FROM pg_proc WHERE proname = ANY (%s::name[])
                         GROUP BY proname HAVING NOT bool_or(provolatile = 'i')"""
    return not zoned and not reader.run(never_immutable, (names_called(condition.key),))


def _conditions_that_seek(access: Access) -> list[Condition]:
    """An index that is not entered by its first key is read from end to end."""
    scan = access.costliest
    indexes = [index for index in access.table.indexes_on(scan.part) if index.bare_name in scan.index_names]
    tested = {condition.key for condition in scan.by_index}
    seeks = not scan.by_index or "" in tested or any(index_key(index.keys[0]) in tested for index in indexes)
    return list(scan.by_index) if seeks else []


def choose_keys(
    usable: list[Condition], share_of: Callable[[Sequence[Condition]], float], rows: float, *, keep_all: bool
) -> list[Condition]:
    """Equalities first, the narrowest leading, and then at most one range: a btree can seek by nothing after that."""
    groups: dict[tuple[str, Test], list[Condition]] = {}
    for condition in usable:
        groups.setdefault((condition.key, condition.test), []).append(condition)
    by_share = sorted(groups.values(), key=share_of)
    if by_share and by_share[0][0].test is Test.CONTAINS:
        return by_share[0]

    chosen: list[Condition] = []
    share = 1.0
    for tests in ((Test.EQUAL,), (Test.RANGE, Test.PREFIX)):
        for group in (group for group in by_share if group[0].test in tests):
            keys = {condition.key for condition in chosen}
            if group[0].key in keys or len(keys) == MAX_KEYS or (chosen and share * rows <= FEW_ROWS):
                continue
            narrower = share_of([*chosen, *group])
            # A skewed key looks useless on average, yet the measured rows may show that its rare value is asked for.
            is_unseen = keep_all and not all(condition.is_self_contained for condition in group)
            if narrower * MIN_GAIN <= share or is_unseen:
                chosen, share = [*chosen, *group], narrower
                if Test.RANGE in tests:
                    break
    alone = by_share[0] if by_share else []
    return alone if alone and share_of(alone) * MIN_GAIN <= share else chosen


def design_of(
    conditions: list[Condition], order: tuple[str, ...], read: float, needed: float, guess: bool
) -> IndexDesign:
    spelled = {
        c.key: (c.column or f"({c.key})") + (" text_pattern_ops" if c.test is Test.PREFIX else "") for c in conditions
    }
    equal_keys = len({condition.key for condition in conditions if condition.test is Test.EQUAL})
    # A btree can be read backwards, so only mixed directions need spelling out.
    is_mixed = len({key.endswith(" DESC") for key in order}) > 1
    for key in order:
        spelled.setdefault(key.removesuffix(" DESC"), key if is_mixed else key.removesuffix(" DESC"))
    columns = [*(name for c in conditions for name in c.columns), *(key.removesuffix(" DESC") for key in order)]
    method = "gin" if conditions and conditions[0].test is Test.CONTAINS else "btree"
    return IndexDesign(
        method, tuple(spelled), tuple(spelled.values()), equal_keys, tuple(dict.fromkeys(columns)), read, needed, guess
    )
