"""Rows that are there more than once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Flaw
from profiler.data.anomalies.examined_table import Subject
from profiler.data.corrections.substitution import Substitution
from profiler.data.corrections.suspicions import Deduplication, Grade, Nature, Suspicion, Variant
from profiler.data.lineage.datasets import Dataset, Key
from profiler.data.lineage.naming import looks_like_a_batch, looks_like_a_key, own_key
from profiler.data.sampling.batches import MIN_ROWS, find_run
from profiler.data.sampling.samples import RowSample

MIN_DISTINCT = 0.45
"""Of the rows: a key of a table that was loaded twice over still reaches it."""
MOSTLY_DISTINCT = 0.8
MIN_AGREEMENT = 0.7
MIN_CONTENT_COLUMNS = 2


def later_copies(table: Dataset, key: tuple[str, ...], *, only_exact: bool) -> str:
    """The places of all but the first row with each key."""
    same = f"{table.listed(key, 'c.')}{', ROW(c.*)::text' if only_exact else ''}"
    repeated = f"SELECT {table.listed(key)} FROM {table.name} GROUP BY {table.listed(key)} HAVING count(*) > 1"
    return (
        f"SELECT part, place FROM (SELECT c.tableoid AS part, c.ctid AS place, row_number() OVER "
        f"(PARTITION BY {same} ORDER BY age(c.xmin) DESC, c.ctid) AS nth FROM {table.name} AS c "
        f"WHERE ({table.listed(key, 'c.')}) IN ({repeated})) AS numbered WHERE nth > 1"
    )


def find_copies(subject: Subject) -> Iterator[Suspicion]:
    table = subject.table
    earlier = subject.defined_before.keys if subject.defined_before else ()
    for key in earlier:
        if key.kind != "f" and set(key.columns) <= set(table.columns) and not _is_guarded(table, key.columns):
            yield _suspicion(subject, key.columns, Grade.NEW, key)
            return
    for columns in _natural_keys(subject):
        if (grade := _grade_of(subject, columns)) is not None:
            dropped = next((key for key in subject.former_keys if set(key.columns) == set(columns)), None)
            yield _suspicion(subject, columns, grade, dropped)
            return
    if columns := _resent_contents(subject):
        yield _suspicion(subject, columns, Grade.STRONG, None)


def _is_bookkeeping(sample: RowSample, column: str) -> bool:
    """It tells a second copy of a row from the first."""
    return (column,) in sample.table.unique_keys or looks_like_a_batch(column)


def _resent_contents(subject: Subject) -> tuple[str, ...]:
    """The columns that a batch repeats under new serial numbers. Repeats that lie all over the table are chance."""
    sample = subject.sample
    columns = tuple(f.name for f in subject.table.fields if sample.has(f.name) and not _is_bookkeeping(sample, f.name))
    if not sample.table.unique_keys or len(columns) < MIN_CONTENT_COLUMNS:
        return ()
    contents, firsts = _keys_of(sample, columns), dict[tuple[object, ...], int]()
    is_repeat = np.array([firsts.setdefault(row, place) != place for place, row in enumerate(contents)], float)
    run = find_run(sample, is_repeat, only_up=True) if is_repeat.any() else None
    return columns if run and run.inside > 0.9 and run.outside < 0.05 else ()


def _is_guarded(table: Dataset, columns: tuple[str, ...]) -> bool:
    return any(set(key) <= set(columns) for key in table.unique_keys)


def _is_settled(table: Dataset, columns: tuple[str, ...]) -> bool:
    """Part of a unique key is meant to repeat, unless the rest of the key only says which load a row came in."""
    rests = [set(key) - set(columns) for key in table.unique_keys if set(columns) < set(key)]
    return _is_guarded(table, columns) or any(not all(map(looks_like_a_batch, rest)) for rest in rests)


def _keys_of(sample: RowSample, columns: tuple[str, ...]) -> list[tuple[object, ...]]:
    return list(zip(*map(sample.values, columns), strict=True))


def _natural_keys(subject: Subject) -> list[tuple[str, ...]]:
    """The likeliest first. Where some rows are exact copies, a key must tell all the others apart."""
    table, sample = subject.table, subject.sample
    named = [f.name for f in table.fields if looks_like_a_key(f.name) and not looks_like_a_batch(f.name)]
    leading = [tuple(f.name for f in table.fields[:count]) for count in (1, 2, 3)]
    own = [(name,) for name in filter(None, [own_key(table)])]
    different = len(np.unique(sample.hashes))
    declared = [*(key.columns for key in subject.former_keys), *subject.expected_unique]
    candidates = [
        *declared,
        *own,
        *subject.joined_on,
        *((name,) for name in named),
        *(leading if different < len(sample) else ()),
    ]
    usable = [key for key in dict.fromkeys(candidates) if all(map(sample.has, key)) and not _is_settled(table, key)]
    if different < len(sample):
        return sorted(usable, key=lambda key: len(set(_keys_of(sample, key))) < different)
    return usable


def _is_declared(subject: Subject, columns: tuple[str, ...]) -> bool:
    """A former key, or a check, says that they are unique."""
    return set(columns) in map(set, (*(key.columns for key in subject.former_keys), *subject.expected_unique))


def _repeats(sample: RowSample, columns: tuple[str, ...]) -> list[tuple[int, int]]:
    """Each row that repeats a key, after the first row that had it."""
    keys, firsts = _keys_of(sample, columns), dict[tuple[object, ...], int]()
    return [
        (firsts[k], place) for place, k in enumerate(keys) if None not in k and firsts.setdefault(k, place) != place
    ]


def _agreement(sample: RowSample, columns: tuple[str, ...], repeats: list[tuple[int, int]]) -> float:
    """The share of their other values that rows with the same key have in common."""
    contents = (name for name in (*sample.numbers, *sample.texts) if not _is_bookkeeping(sample, name))
    others = [sample.values(name) for name in contents if name not in columns]
    alike = [values[one] == values[other] for values in others for one, other in repeats[:500]]
    return float(np.mean(alike or [not sample.table.unique_keys]))


def _grade_of(subject: Subject, columns: tuple[str, ...]) -> Grade | None:
    sample = subject.sample
    total, repeats = sum(None not in key for key in _keys_of(sample, columns)), _repeats(sample, columns)
    was_a_key = columns in (key.columns for key in subject.former_keys)
    is_identity = was_a_key or columns == (own_key(subject.table),)
    if not repeats:
        return Grade.GUESS if total and not sample.is_whole and (is_identity or not subject.table.unique_keys) else None
    distinct = 1 - len(repeats) / total
    if distinct < MIN_DISTINCT and not is_identity:
        return None
    if was_a_key or _agreement(sample, columns, repeats) >= MIN_AGREEMENT:
        return Grade.STRONG
    # The rows differ. A column may be named like their key, and yet be only a part of it.
    is_repeat = np.isin(np.arange(len(sample)), [place for _, place in repeats]).astype(float)
    if is_identity and (
        _is_declared(subject, columns) or (distinct >= MIN_DISTINCT and find_run(sample, is_repeat, only_up=True))
    ):
        return Grade.STRONG
    is_relied_on = is_identity or columns in (*subject.joined_on, *subject.expected_unique)
    return Grade.WEAK if is_relied_on and distinct > MOSTLY_DISTINCT else None


def _refers_to_a_parent(subject: Subject, key: tuple[str, ...]) -> bool:
    """Rows that have an identity of their own may well share their parent."""
    sample = subject.sample
    references = [
        *((link.column,) for link in sample.orphans),
        *(one.columns for one in subject.table.keys if one.parent),
    ]
    return key in references and bool(sample.identity) and sample.identity != key


def _suspicion(subject: Subject, key: tuple[str, ...], grade: Grade, dropped: Key | None) -> Suspicion:
    table, sample = subject.table, subject.sample
    repeats = _repeats(sample, key) if all(map(sample.has, key)) else []
    is_declared = dropped is not None or _is_declared(subject, key)
    are_copies = is_declared or (len(repeats) >= MIN_ROWS and _agreement(sample, key, repeats) == 1)
    # A name is not enough: the column must also tell all rows apart that differ.
    is_a_key = is_declared or (
        key == (own_key(table),) and bool(repeats) and _agreement(sample, key, repeats) == 1 and len(table.fields) > 1
    )

    def without(copies: str) -> Substitution:
        is_copy = f"EXISTS (SELECT FROM ({copies}) AS later WHERE (later.part, later.place) = (t.tableoid, t.ctid))"
        return Substitution({table.name: f"SELECT t.* FROM {table.name} AS t WHERE NOT {is_copy}"})

    exact, every = later_copies(table, key, only_exact=True), later_copies(table, key, only_exact=False)
    variants = [
        Variant(
            "the exact copies left out",
            Nature.REPAIR,
            without(exact),
            Deduplication(key, dropped),
            is_known=True,
            is_proved=is_a_key,
        ),
        Variant("one row for each key", Nature.STAND_IN, without(every), is_known=are_copies, is_proved=is_a_key),
    ]
    keys = _keys_of(sample, key) if all(map(sample.has, key)) else []
    summary = f"{table.name} has more than one row for some values of {table.listed(key)}."
    found = subject.suspicion(
        Flaw.COPIES,
        grade,
        table.columns[key[0]],
        summary,
        variants,
        f"(t.tableoid, t.ctid) IN ({every})",
        1 - len(set(keys)) / len(keys) if keys else 0,
        prior=0.7,
    )
    are_children = not are_copies and _refers_to_a_parent(subject, key)
    if are_children and not any(sample.hashes[one] == sample.hashes[other] for one, other in repeats):
        return replace(found, shared_key=key)
    if dropped is None:
        return found
    summary = f"{summary} {dropped.name}, which forbade that, has been dropped."
    if dropped.kind == "i":
        return replace(found, summary=summary)
    constraint = Artifact(ArtifactType.CONSTRAINT, f"{table.name}.{dropped.name}", subject.database)
    return replace(found, culprit=constraint, summary=summary)
