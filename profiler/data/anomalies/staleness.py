"""A table whose times have stopped advancing."""

from collections.abc import Iterator

import numpy as np

from monitor import units
from monitor.signals import Flaw
from profiler.data.anomalies.examined_table import ExaminedTable
from profiler.data.corrections.substitution import Substitution
from profiler.data.corrections.suspicions import STOPPED_FEED, Evidence, Method, RowChange, Suspicion, Variant, changing
from profiler.data.lineage.datasets import Dataset
from profiler.data.sampling.batches import MIN_ROWS, spelled

DAY = 86400
STALE_AFTER_GAPS = 3
"""A table is stale after this many of its longest usual gaps between rows."""


def find_staleness(examined: ExaminedTable) -> Iterator[Suspicion]:
    sample, table = examined.sample, examined.table
    fields = [field for field in table.fields if field.family == "time" and sample.has(field.name)]
    for field in [field for field in fields if field.name in examined.wanted] or fields[:1]:
        times = np.unique(sample.numbers[field.name][~sample.nulls(field.name)])
        if len(times) < MIN_ROWS:
            continue
        silence, usual = examined.now - times[-1], float(np.quantile(np.diff(times), 0.99, method="higher"))
        if silence < min(STALE_AFTER_GAPS * usual, usual + DAY):
            continue
        lag = f"(now() - (SELECT max({field.quoted}) FROM {table.name})::timestamptz)"
        caught_up = RowChange(table, {one.name: f"t.{one.quoted} + {lag}" for one in fields}, "TRUE")
        newest = spelled(field, float(times[-1]))
        # Rows moved to the present match no others, so a comparison by period would pass on nothing.
        variants = [
            changing("its timestamps moved up to the present", Method.STAND_IN, caught_up)
        ] * examined.needs_recent_rows
        if others := {other.name: cut for other in examined.other_sources if (cut := _cut_at(other, newest))}:
            others[table.name] = f"SELECT * FROM {table.name} WHERE {field.quoted} < {newest}::date"
            variants.append(Variant("all sources cut off at the day it stopped", Method.STAND_IN, Substitution(others)))
        has_gone_back = (
            examined.before and times[-1] < examined.before.newest.get(field.name, 0) - STALE_AFTER_GAPS * usual
        )
        summary = (
            f"{table.name} has had no new {field.quoted} for {units.duration(silence)}. "
            f"Rows used to arrive at least every {units.duration(usual)}."
        )
        grade, own = Evidence.STRONG if has_gone_back else Evidence.WEAK, table.artifact(examined.database)
        since = f"{newest[1:-1]} (the newest {field.quoted})"
        has_stopped = usual <= 1.5 * DAY and usual + 2 * DAY < silence < (times[-1] - times[0]) / 2
        prior = STOPPED_FEED if has_stopped else 0.55
        yield Suspicion(
            Flaw.STALENESS, grade, own, table.name, None, summary, tuple(variants), prior=prior, since=since
        )
        return


def _cut_at(table: Dataset, moment: str) -> str | None:
    field = next((field for field in table.fields if field.family == "time"), None)
    return f"SELECT * FROM {table.name} WHERE ({field.quoted} >= {moment}::date) IS NOT TRUE" if field else None
