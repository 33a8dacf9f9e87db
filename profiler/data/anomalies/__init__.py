"""One module for each type of anomaly in a table's rows."""

from dataclasses import replace

from monitor.signals import Flaw
from profiler.data.anomalies.duplicates import find_copies
from profiler.data.anomalies.edited import find_edited_values
from profiler.data.anomalies.examined_table import ExaminedTable
from profiler.data.anomalies.formats import find_bad_formats
from profiler.data.anomalies.labels import find_new_labels
from profiler.data.anomalies.missing import find_lost_rows, find_nulls, find_orphans, find_placeholders, find_successor
from profiler.data.anomalies.scale import find_rescaling, find_swapped_values
from profiler.data.anomalies.staleness import find_staleness
from profiler.data.anomalies.times import find_shift
from profiler.data.corrections.suspicions import Evidence, Suspicion
from profiler.data.profiles.table_profile import has_grown

_OF_A_COLUMN = (
    find_nulls,
    find_successor,
    find_placeholders,
    find_orphans,
    find_rescaling,
    find_shift,
    find_new_labels,
    find_bad_formats,
)
_OF_A_TABLE = (find_copies, find_swapped_values, find_staleness, find_lost_rows)


def find_anomalies(examined: ExaminedTable) -> list[Suspicion]:
    sampled = [examined.table.columns[column] for column in sorted(examined.wanted) if examined.sample.has(column)]
    found = [one for find in _OF_A_COLUMN for field in sampled if len(examined.sample) for one in find(examined, field)]
    found += (one for find in _OF_A_TABLE for one in find(examined))
    crossed = {one.column for one in found if one.flaw is Flaw.NAMES}
    found = [_dated(examined, one) for one in found if one.flaw is not Flaw.SCALE or one.column not in crossed]
    explained = {one.column for one in found if one.grade >= Evidence.STRONG and not one.was_there}
    return found + [
        one for field in sampled if field.name not in explained for one in find_edited_values(examined, field)
    ]


def _dated(examined: ExaminedTable, found: Suspicion) -> Suspicion:
    before = examined.before
    if before is None or found.grade in (Evidence.GUESS, Evidence.NEW):
        return found
    if found.parent and not _was_linked(examined, found.column or "", found.parent):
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
    return replace(found, grade=Evidence.NEW) if found.column is None or found.column in before.looked_at else found


def _was_linked(examined: ExaminedTable, column: str, parent: tuple[str, str]) -> bool:
    """A new join can make old rows look like orphans."""
    keys = examined.defined_before.keys if examined.defined_before else ()
    was_declared = any(
        (key.columns, key.parent, key.parent_columns) == ((column,), parent[0], parent[1:]) for key in keys
    )
    return was_declared or bool(examined.before and (column, *parent) in examined.before.links)
