"""Guesses small corrections to a definition, for when no earlier version is known."""

from collections.abc import Iterable

from profiler.data.corrections.suspicions import Evidence, Suspicion
from profiler.data.edits.aggregates import aggregate_edits
from profiler.data.edits.editable import EditableQuery
from profiler.data.edits.filters import filter_edits, missing_filters
from profiler.data.edits.joins import join_edits
from profiler.data.edits.names import alias_edits, swapped_out_tables
from profiler.data.edits.units import scale_edits, time_edits

_FROM_THE_TEXT = (swapped_out_tables, alias_edits, join_edits, scale_edits, time_edits, aggregate_edits)


def contradictions(editable: EditableQuery) -> list[Suspicion]:
    """Finds where a definition contradicts its own column names or the catalog's keys. No row is read."""
    return _distinct(one for find in _FROM_THE_TEXT for one in find(editable, Evidence.STRONG))


def other_edits(editable: EditableQuery) -> list[Suspicion]:
    finders = (*_FROM_THE_TEXT, filter_edits, missing_filters)
    found = _distinct(one for find in finders for one in find(editable, Evidence.WEAK))
    return sorted(found, key=lambda one: (-one.grade, -one.prior))


def _distinct(found: Iterable[Suspicion]) -> list[Suspicion]:
    """Each branch of a union gives the same ones."""
    return list({(one.grade, *(v.correction for v in one.variants)): one for one in found if one.variants}.values())
