"""One module for each way in which a table's rows can be odd."""

from dataclasses import replace

from monitor.signals import Flaw
from profiler.data.anomalies.duplicates import find_copies
from profiler.data.anomalies.edited import find_edited_values
from profiler.data.anomalies.examined_table import Subject
from profiler.data.anomalies.formats import find_misfits
from profiler.data.anomalies.gaps import find_heir, find_lost_rows, find_nulls, find_orphans, find_placeholders
from profiler.data.anomalies.labels import find_new_labels
from profiler.data.anomalies.scale import find_crossed_values, find_rescaling
from profiler.data.anomalies.staleness import find_standstill
from profiler.data.anomalies.times import find_shift
from profiler.data.corrections.suspicions import Grade, Suspicion
from profiler.data.profiles.table_profile import has_grown

_OF_A_COLUMN = (
    find_nulls,
    find_heir,
    find_placeholders,
    find_orphans,
    find_rescaling,
    find_shift,
    find_new_labels,
    find_misfits,
)
_OF_A_TABLE = (find_copies, find_crossed_values, find_standstill, find_lost_rows)


def find_oddities(subject: Subject) -> list[Suspicion]:
    sampled = [subject.table.columns[column] for column in sorted(subject.wanted) if subject.sample.has(column)]
    found = [one for find in _OF_A_COLUMN for field in sampled if len(subject.sample) for one in find(subject, field)]
    found += (one for find in _OF_A_TABLE for one in find(subject))
    crossed = {one.column for one in found if one.flaw is Flaw.NAMES}
    found = [_dated(subject, one) for one in found if one.flaw is not Flaw.SCALE or one.column not in crossed]
    explained = {one.column for one in found if one.grade >= Grade.STRONG and not one.was_there}
    return found + [
        one for field in sampled if field.name not in explained for one in find_edited_values(subject, field)
    ]


def _dated(subject: Subject, found: Suspicion) -> Suspicion:
    before = subject.before
    if before is None or found.grade in (Grade.GUESS, Grade.NEW):
        return found
    if found.parent and not _was_linked(subject, found.column or "", found.parent):
        return found
    was_there = any(
        (old.flaw, old.column) == (found.flaw, found.column)
        and old.grade >= found.grade
        and not has_grown(found.share, old.share)
        and (found.flaw not in (Flaw.SCALE, Flaw.SHIFT) or not has_grown(old.share, found.share))
        for old in before.oddities
    )
    if was_there:
        return replace(found, was_there=True)
    return replace(found, grade=Grade.NEW) if found.column is None or found.column in before.looked_at else found


def _was_linked(subject: Subject, column: str, parent: tuple[str, str]) -> bool:
    """Under a join that is new, old rows are orphans that never were."""
    keys = subject.defined_before.keys if subject.defined_before else ()
    was_declared = any(
        (key.columns, key.parent, key.parent_columns) == ((column,), parent[0], parent[1:]) for key in keys
    )
    return was_declared or bool(subject.before and (column, *parent) in subject.before.links)
