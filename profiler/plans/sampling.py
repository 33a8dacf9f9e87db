"""Counts on a bounded sample of a table, since the planner's statistics may be what is wrong."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from monitor.db.catalog import Relation
from monitor.db.guard.references import query_references
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Reader
from monitor.errors import NotAllowed, QueryFailed
from profiler.plans.conditions import Condition
from profiler.plans.explain import adopt

SAMPLE_PAGES = 500
"""4 MB: tens of milliseconds for each count, and enough pages to meet a batch of 1% of the table."""
MAX_PARTS = 20
MIN_SAMPLED = 5


class TableSample:
    def __init__(self, reader: Reader, parts: Sequence[Relation], columns: Iterable[str], settings: dict[str, str]):
        self._reader, self._settings = reader, settings
        sampled = sorted(parts, key=lambda part: -part.pages)[:MAX_PARTS]
        pages = max(1, sum(part.pages for part in sampled))
        fraction = min(1.0, SAMPLE_PAGES / pages)
        self._scale = max(1, sum(part.pages for part in parts)) / (pages * fraction)
        selected = ", ".join(dict.fromkeys(columns)) or "1"
        arms = (
            f"SELECT {selected} FROM ONLY {part.name} TABLESAMPLE SYSTEM ({100 * fraction:.8f}) REPEATABLE (0)"
            for part in sampled
        )
        self._source = f"({' UNION ALL '.join(arms)}) AS sample"
        self._usable: dict[str, bool] = {}
        self._guard = Guard(Purpose.RUN)

    def _run(self, statement: str) -> list[tuple[str | int | None, ...]]:
        with self._reader.attempt(undo=True):
            adopt(self._reader, self._settings)
            self._guard.require(self._reader, statement)
            return self._reader.run(statement)

    @cached_property
    def size(self) -> int:
        return int(self._run(f"SELECT count(*) FROM {self._source}")[0][0] or 0)

    @property
    def table_rows(self) -> float:
        return self.size * self._scale

    def can_tell(self, expected: float, counted: float) -> bool:
        """Whether the difference between these row counts is larger than the sampling error."""
        if self._scale <= 1:
            return True
        if counted >= expected:
            return counted >= MIN_SAMPLED * self._scale
        # Rows that belong together lie together, and the sample takes whole pages.
        return expected * SAMPLE_PAGES >= MIN_SAMPLED * self.table_rows

    def can_evaluate(self, expression: str) -> bool:
        if expression not in self._usable:
            self._usable[expression] = self._is_repeatable(expression) and self._evaluates(expression)
        return self._usable[expression]

    def _is_repeatable(self, expression: str) -> bool:
        query = f"SELECT ({expression})"
        try:
            with self._reader.attempt(undo=True):
                adopt(self._reader, self._settings)
                Guard(Purpose.SAMPLE).require(self._reader, query)
        except NotAllowed:
            return False
        return not query_references(query).has_subquery

    def _evaluates(self, expression: str) -> bool:
        # It may need something of the application's session, such as a setting of its own.
        try:
            self._run(f"SELECT ({expression}) IS NULL FROM {self._source} LIMIT 1")
        except QueryFailed as failure:
            if failure.is_denied or failure.is_timeout:
                raise
            return False
        return True

    def can_count(self, condition: Condition) -> bool:
        return condition.is_self_contained and self.can_evaluate(condition.text)

    def share(self, conditions: Sequence[Condition], keys: Sequence[str] = ()) -> float:
        """Of all rows: those that pass the conditions and have one, average, value of the keys."""
        where = " AND ".join([*(f"({c.text})" for c in conditions), *(f"({key}) IS NOT NULL" for key in keys)])
        grouping = ", ".join(f"({key})" for key in keys) or "()"
        groups = f"SELECT count(*) AS n FROM {self._source} WHERE {where or 'true'} GROUP BY {grouping}"
        ((mean,),) = self._run(f"SELECT avg(n)::float8 FROM ({groups}) AS groups")
        return float(mean or 0) / max(1, self.size)

    def some_rows(
        self, keys: Sequence[str], conditions: Sequence[Condition], order: Sequence[str], count: int
    ) -> list[list[str]]:
        """The keys' values, as text, in rows that pass the conditions. They must go nowhere but back to the server."""
        where = " AND ".join([*(f"({c.text})" for c in conditions), *(f"({key}) IS NOT NULL" for key in keys)])
        shuffled = "hashint8(row_number() OVER ())"
        rows = self._run(
            f"SELECT {', '.join(f'({key})::text AS key_{place}' for place, key in enumerate(keys))} "
            f"FROM {self._source} WHERE {where} ORDER BY {', '.join([*order, shuffled])} LIMIT {count:d}"
        )
        return [[str(value) for value in row] for row in rows]

    def share_newer_than(self, age: int, xid: int) -> float:
        """Of the rows, those written since `xid` or, if that is 0, in the last `age` transactions. The sample must
        have the column xmin."""
        oldest = f"age('{xid:d}'::xid)" if xid else f"{age:d}"
        ((newer,),) = self._run(f"SELECT count(*) FROM {self._source} WHERE age(xmin) BETWEEN 0 AND {oldest} - 1")
        return int(newer or 0) / max(1, self.size)

    def frequent_values(self, column: str, count: int) -> dict[str, float]:
        """Each with its share of the rows. They are row values, so they must not leave the tool that asked."""
        rows = self._run(
            f"SELECT {column}::text, count(*) FROM {self._source} WHERE {column} IS NOT NULL "
            f"GROUP BY {column} ORDER BY 2 DESC, 1 LIMIT {count}"
        )
        return {str(value): int(rows_with_it or 0) / self.size for value, rows_with_it in rows}
