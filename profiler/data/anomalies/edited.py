"""A few values that were edited after the last healthy snapshot."""

from collections.abc import Iterator
from dataclasses import replace

from monitor import units
from monitor.signals import Flaw
from profiler.data.anomalies.examined_table import ExaminedTable
from profiler.data.corrections.suspicions import Evidence, Method, RowChange, Suspicion, changing
from profiler.data.lineage.datasets import Field, literal
from profiler.data.sampling.batches import spelled

MAX_EDITS = 20
"""With more edits, updates are normal for this table."""


def find_edited_values(examined: ExaminedTable, field: Field) -> Iterator[Suspicion]:
    sample = examined.sample
    if examined.before is None or field.name in sample.key_columns:
        return
    pairs = zip(examined.before.as_they_were(sample, field.name), sample.values(field.name), strict=True)
    edited = {row: old for row, (old, new) in enumerate(pairs) if old is not None and new is not None and old != new}
    if not 0 < len(edited) <= MAX_EDITS:
        return
    cases = " ".join(
        f"WHEN {sample.pinned(row)} THEN {literal(old) if isinstance(old, str) else spelled(field, old)}"
        for row, old in edited.items()
    )
    where = f"({' OR '.join(map(sample.pinned, edited))})"
    change = RowChange(examined.table, {field.name: f"CASE {cases} END"}, where)
    variant = changing("the earlier values put back", Method.REPAIR, change, is_known=True)
    rows = units.counted(len(edited), "row")
    summary = f"{examined.name_of(field)} has been changed in {rows} since its checks last passed."
    found = examined.suspicion(Flaw.EDITED, Evidence.NEW, field, summary, [variant], where, len(edited) / len(sample))
    yield replace(
        found, alternative="The change may have been intended; if so, the check's reference data may be out of date."
    )
