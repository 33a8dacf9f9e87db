"""What is kept of a table's sample, to compare a later one with."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.history.row_keys import KeyHasher
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Evidence
from profiler.data.sampling.samples import Mask, Numbers, RowSample

GROWTH, LEAST_GROWTH = 1.5, 0.002
KEPT_ROWS, KEPT_NEWEST_ROWS = 300, 100
_SPELLINGS = (str, str.lower, str.upper, str.title, str.strip)
"""A key that was respelled in every row can be found again only from its new spelling."""


@dataclass(frozen=True)
class Anomaly:
    flaw: Flaw
    column: str | None
    grade: Evidence
    share: float
    was_there: bool = False
    prior: float = 0.5


@dataclass(frozen=True)
class TableProfile:
    rows: float
    is_whole: bool
    looked_at: tuple[str, ...]
    labels: dict[str, tuple[str, ...]]
    magnitudes: dict[str, float]
    """Each numeric column's median, in powers of ten."""
    newest: dict[str, float]
    identities: tuple[str, ...]
    """The hashed keys of some rows."""
    kept: dict[str, tuple[float | str | None, ...]]
    """The numbers, times and labels of those rows, by which a change in place shows exactly. No free text."""
    oddities: tuple[Anomaly, ...] = ()
    """Its anomalies. history.db stores them under this name."""
    links: tuple[tuple[str, str, str], ...] = ()
    """Each column that was looked up in another table, with that table and its column."""
    nulls: dict[str, float] = field(default_factory=dict)
    """The share of NULLs in each sampled column, whether or not a check depends on it."""
    hashed: tuple[str, ...] = ()
    """The columns whose labels are keys, and so are kept as hashes."""
    hashed_under: str | None = None

    def beside(self, sample: RowSample, hasher: KeyHasher, named: Mapping[str, Collection[str]]) -> "TableProfile":
        """A copy, never to be stored, with each hash replaced by its key from a later sample or from the SQL."""
        labels = {column: texts for column, texts in self.labels.items() if column not in self.hashed}
        if self.hashed_under != hasher.id:
            return replace(self, labels=labels, identities=(), kept={})
        keys, kept = {hasher.hash(key): key for key in sample.identities} if self.identities else {}, dict(self.kept)
        for column in self.hashed:
            present = (*sample.labels.get(column, ()), *named.get(column, ()))
            spellings = (spell(text) for text in present for spell in _SPELLINGS)
            texts = {hasher.hash(text): text for text in spellings}
            labels[column] = tuple(texts[one] for one in self.labels[column] if one in texts)
            kept[column] = tuple(texts.get(str(one)) for one in kept.get(column, ()))
        return replace(self, labels=labels, kept=kept, identities=tuple(keys.get(one, one) for one in self.identities))

    def as_they_were(self, sample: RowSample, column: str) -> list[float | str | None]:
        """The earlier value of each row of a later sample, or None if it was not kept."""
        known = dict(zip(self.identities, self.kept.get(column, ()), strict=False))
        return [known.get(identity) for identity in sample.identities]

    def is_as_it_was(self, sample: RowSample, column: str, rows: Mask) -> bool:
        """Whether any of those rows were kept, and all of these still hold what they held."""
        old, new = self.numbers_as_they_were(sample, column)[rows], sample.numbers[column][rows]
        is_kept = ~np.isnan(old)
        return bool(is_kept.any() and (old[is_kept] == new[is_kept]).all())

    def numbers_as_they_were(self, sample: RowSample, column: str) -> Numbers:
        return np.array([None if isinstance(v, str) else v for v in self.as_they_were(sample, column)], float)


def has_grown(share: float, earlier: float) -> bool:
    """Whether it grew by more than sampling and ordinary new rows explain."""
    return share > GROWTH * earlier + LEAST_GROWTH


def magnitudes(values: Numbers) -> Numbers:
    return np.log10(np.where(values == 0, np.nan, np.abs(values)))


def profile_of(sample: RowSample, columns: list[str], found: tuple[Anomaly, ...], hasher: KeyHasher) -> TableProfile:
    columns, keys = [column for column in columns if sample.has(column)], sample.key_columns
    numbers = {name: values for name, values in sample.numbers.items() if name in columns and name not in keys}
    filled = {name: values for name, values in numbers.items() if np.nan_to_num(values).any()}
    times = {name: values for name, values in sample.numbers.items() if sample.table.columns[name].family == "time"}
    labels, rows = [name for name in sample.labels if name in columns], _rows_to_keep(sample, hasher)

    def stored(column: str, text: str) -> str:
        return hasher.hash(text) if column in keys else text

    def kept(column: str) -> tuple[float | str | None, ...]:
        values = map(sample.values(column).__getitem__, rows)
        return tuple(stored(column, value) if isinstance(value, str) else value for value in values)

    return TableProfile(
        rows=sample.table_rows,
        is_whole=sample.is_whole,
        looked_at=tuple(columns),
        labels={name: tuple(stored(name, label) for label in sample.labels[name]) for name in labels},
        magnitudes={name: float(np.nanmedian(magnitudes(values))) for name, values in filled.items()},
        newest={name: float(np.nanmax(values)) for name, values in times.items() if not np.isnan(values).all()},
        identities=tuple(rows.values()),
        kept={name: kept(name) for name in (*numbers, *labels)},
        oddities=found,
        links=tuple((link.column, link.parent.name, link.parent_column) for link in sample.orphans),
        nulls={name: sample.share(sample.nulls(name)) for name in (*sample.numbers, *sample.texts) if len(sample)},
        hashed=tuple(name for name in labels if name in keys),
        hashed_under=hasher.id,
    )


def _rows_to_keep(sample: RowSample, hasher: KeyHasher) -> dict[int, str]:
    """The hashed keys of the rows to keep, by their position in the sample."""
    if not sample.identity or len(set(sample.identities)) < len(sample):
        return {}
    by_lot = sorted(range(len(sample)), key=lambda place: zlib.crc32(sample.identities[place].encode()))
    places = {*by_lot[:KEPT_ROWS], *range(max(0, len(sample) - KEPT_NEWEST_ROWS), len(sample))}
    return {place: hasher.hash(sample.identities[place]) for place in sorted(places)}
