"""A bounded sample of a table's rows, with its newest ones. The values stay in memory."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from monitor.data.reader import DataReader
from monitor.errors import QueryFailed
from monitor.history.row_keys import KeyHasher
from profiler.data.lineage.datasets import Dataset, Field
from profiler.data.lineage.naming import looks_like_a_key, own_key, words_of

WHOLE_PAGES, SAMPLE_PAGES, TAIL_PAGES = 400, 150, 50
MAX_ROWS = 60_000
MAX_KEYS = 300_000
MAX_COLUMNS = 24
FEW_LABELS, MAX_LABELS, ROWS_PER_LABEL = 40, 300, 10
"""More than a few texts count as labels only if each recurs that often."""
TEXT_LENGTH = 100

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Link:
    """A column whose values should all be in another table's key."""

    column: str
    parent: Dataset
    parent_column: str

    def is_orphan(self, table: Dataset) -> str:
        """SQL on the row `t`."""
        own, theirs = table.columns[self.column], self.parent.columns[self.parent_column]
        cast = "" if own.is_numeric or own.type == theirs.type else "::text"
        found = f"SELECT FROM {self.parent.name} AS parent WHERE parent.{theirs.quoted}{cast} = t.{own.quoted}{cast}"
        return f"t.{own.quoted} IS NOT NULL AND NOT EXISTS ({found})"


@dataclass(frozen=True)
class RowSample:
    table: Dataset
    is_whole: bool
    table_rows: float
    identity: tuple[str, ...]
    """The columns that tell one row from another, as far as the catalog or their names say."""
    identities: list[str]
    places: list[tuple[int, str]]
    """Each row's table or partition, and its ctid."""
    written_by: Numbers
    """Each row's transaction."""
    is_tail: Mask
    hashes: Numbers
    numbers: dict[str, Numbers]
    """Times too, as seconds since 1970. NaN stands for NULL."""
    texts: dict[str, list[str | None]]
    orphans: dict[Link, Mask]

    def __len__(self) -> int:
        return len(self.written_by)

    def has(self, column: str) -> bool:
        return column in self.numbers or column in self.texts

    def values(self, column: str) -> Sequence[float | str | None]:
        if column in self.texts:
            return self.texts[column]
        return [None if value != value else value for value in self.numbers[column].tolist()]

    def nulls(self, column: str) -> Mask:
        return (
            np.isnan(self.numbers[column])
            if column in self.numbers
            else np.array([v is None for v in self.texts[column]], bool)
        )

    def pinned(self, row: int, alias: str = "t") -> str:
        """A condition that only this version of that row meets. It holds none of the row's values."""
        (part, place), writer = self.places[row], self.written_by[row]
        return f"{alias}.tableoid = {part} AND {alias}.ctid = '{place}' AND {alias}.xmin = '{writer:.0f}'"

    def key_in(self, row: int, field: Field) -> str:
        """SQL for that row's value, to use where a literal would put a key into a stored report."""
        return f"(SELECT edge.{field.quoted} FROM {self.table.name} AS edge WHERE {self.pinned(row, 'edge')})"

    @cached_property
    def key_columns(self) -> set[str]:
        """The columns whose values identify a row, of this table or of another."""
        addresses = (name for name, texts in self.texts.items() if any("@" in text for text in texts if text))
        linked = (link.column for link in self.orphans)
        return {*self.identity, *linked, *addresses, *(f.name for f in self.table.fields if holds_keys(self.table, f))}

    def share(self, mask: Mask) -> float:
        """The share in the whole table. The tail is left out, since it is not a random sample."""
        return float(mask[~self.is_tail].mean()) if not self.is_tail.all() else 0.0

    @cached_property
    def labels(self) -> dict[str, dict[str, Mask]]:
        """For each column of a few recurring texts: the rows that have each."""
        found = {}
        at_most = max(min(FEW_LABELS, len(self) // 2 + 1), min(MAX_LABELS, len(self) // ROWS_PER_LABEL))
        for column, values in self.texts.items():
            distinct = set(values) - {None}
            is_text = self.table.columns[column].family == "text"
            if is_text and 0 < len(distinct) <= at_most:
                array = np.array(values, object)
                found[column] = {str(label): array == label for label in sorted(map(str, distinct))}
        return found


def identity_of(table: Dataset) -> tuple[str, ...]:
    named = own_key(table) or next((f.name for f in table.fields[:1] if looks_like_a_key(f.name)), None)
    return next(iter(table.unique_keys), (named,) if named else ())


def holds_keys(table: Dataset, field: Field) -> bool:
    """A code that no key declares, such as a status code, is a label."""
    is_declared = any(field.name in key.columns for key in table.keys)
    return is_declared or (looks_like_a_key(field.name) and (field.is_numeric or words_of(field.name)[-1] != "code"))


def identity_sql(table: Dataset) -> str:
    """SQL on the row `t`."""
    identity = identity_of(table)
    return f"concat_ws(chr(31), {table.listed(identity, 't.')})" if identity else "''"


def find_identities(reader: DataReader, table: Dataset, hashes: Collection[str], hasher: KeyHasher) -> list[str]:
    """The keys that have those hashes, in a table too large to be read whole. No index can find a hash."""
    if not hashes or len(identity_of(table)) != 1 or not table.unique_keys:
        return []
    with suppress(QueryFailed):
        if _pages_of(reader, table)[0] > WHOLE_PAGES:
            keys, wanted = (
                reader.own(f"SELECT {identity_sql(table)} FROM {table.name} AS t LIMIT {MAX_KEYS}"),
                set(hashes),
            )
            return [key for (key,) in keys if hasher.hash(key) in wanted]
    return []


def read_sample(
    reader: DataReader, table: Dataset, wanted: Collection[str], links: Sequence[Link], identities: Sequence[str] = ()
) -> RowSample:
    """`identities` are rows to include wherever they lie."""
    identity = identity_of(table)
    readable = (field for field in table.fields if field.name in wanted or field.family not in ("json", "other"))
    fields = sorted(readable, key=lambda f: (f.name not in (*wanted, *identity), f.family != "time"))[:MAX_COLUMNS]
    columns = ", ".join(
        [
            "t.tableoid::bigint",
            "t.ctid::text",
            identity_sql(table),
            "t.xmin::text::float8",
            "hashtextextended(ROW(t.*)::text, 0)::float8",
            *(plain_value(field, f"t.{field.quoted}") for field in fields),
            *(link.is_orphan(table) for link in links),
        ]
    )
    pages, last_part, last_pages = _pages_of(reader, table)
    fraction = 1.0 if pages <= WHOLE_PAGES else SAMPLE_PAGES / pages
    sampling = "" if fraction == 1 else f" TABLESAMPLE SYSTEM ({100 * fraction:.8f}) REPEATABLE (0)"
    spread = reader.own(f"SELECT {columns} FROM {table.name} AS t{sampling} LIMIT {MAX_ROWS}")
    is_whole, more = fraction == 1 and len(spread) < MAX_ROWS, []
    if not is_whole:
        tail = f"t.ctid >= '({max(0, last_pages - TAIL_PAGES)},0)'"
        more += reader.own(f"SELECT {columns} FROM {last_part} AS t WHERE {tail} LIMIT {MAX_ROWS}")
        if identities and len(identity) == 1 and table.unique_keys:
            key = table.columns[identity[0]]
            lookup = f"SELECT {columns} FROM {table.name} AS t WHERE t.{key.quoted} = ANY ("
            more += reader.own(f"{lookup.replace('%', '%%')}%s::text[]::{key.type}[])", (list(identities),))
    rows = list({row[:2]: row for row in (*spread, *more)}.values())
    parts, ctids, names, written_by, hashes, *rest = (
        zip(*rows, strict=True) if rows else [()] * (5 + len(fields) + len(links))
    )
    by_field = dict(zip(fields, rest, strict=False))
    return RowSample(
        table,
        is_whole,
        len(spread) / fraction,
        identity,
        list(names),
        list(zip(parts, ctids, strict=True)),
        np.array(written_by, float),
        np.arange(len(rows)) >= len(spread),
        np.array(hashes, float),
        {field.name: _finite(values) for field, values in by_field.items() if _is_number(field)},
        {field.name: list(values) for field, values in by_field.items() if not _is_number(field)},
        {link: np.array(flags, bool) for link, flags in zip(links, rest[len(fields) :], strict=True)},
    )


def _pages_of(reader: DataReader, table: Dataset) -> tuple[int, str, int]:
    """Returns the table's pages, its last partition that is not empty, and that partition's pages."""
    pages, last_part, last_pages = reader.own(
        """SELECT sum(pages) OVER ()::bigint, part::regclass::text, pages FROM (
               SELECT part, pg_relation_size(part) / current_setting('block_size')::int AS pages
               FROM (SELECT relid::oid FROM pg_partition_tree(%s::oid) UNION SELECT %s::oid) AS parts (part)) AS sized
           ORDER BY pages > 0 DESC, part DESC LIMIT 1""",
        (table.oid, table.oid),
    )[0]
    return pages, last_part, last_pages


def _is_number(field: Field) -> bool:
    return field.is_numeric or field.family == "time"


def plain_value(field: Field, value: str) -> str:
    """SQL for a value of that column, as a sample holds it."""
    if field.family == "time":
        return f"extract(epoch FROM {value})::float8"
    return f"{value}::float8" if field.is_numeric else f"left({value}::text, {TEXT_LENGTH})"


def _finite(values: Sequence[float | None]) -> Numbers:
    """An infinity is no NULL, and must not swamp every mean."""
    return np.array(values, float).clip(-1e18, 1e18)
