"""A text column of numbers or dates that has begun to hold something else, on which a cast downstream fails."""

import re
from collections.abc import Iterator

import numpy as np

from monitor.signals import Flaw
from profiler.data.anomalies.examined_table import ExaminedTable
from profiler.data.anomalies.missing import extent_of
from profiler.data.corrections.suspicions import (
    Suspicion,
    with_typical_value,
    without_rows,
)
from profiler.data.lineage.datasets import Field, literal
from profiler.data.sampling.batches import MIN_ROWS

MIN_FITTING = 0.5
# Python and PostgreSQL read these alike.
_FORMS = {
    "a number": r"^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$",
    "an ISO date": r"^ *[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
}


def find_bad_formats(examined: ExaminedTable, field: Field) -> Iterator[Suspicion]:
    if field.family != "text":
        return
    sample, table, texts = examined.sample, examined.table, examined.sample.texts[field.name]
    for form, pattern in _FORMS.items():
        fits = np.array([text is not None and bool(re.match(pattern, text)) for text in texts])
        malformed = ~fits & ~sample.nulls(field.name)
        is_its_form = fits.sum() >= max(MIN_ROWS, MIN_FITTING * (fits.sum() + malformed.sum()))
        if not is_its_form or (sample.is_whole and not malformed.any()):
            continue
        fitting = f"t.{field.quoted}::text ~ {literal(pattern)}"
        grade, where, words = extent_of(examined, field, malformed, f"NOT ({fitting})")
        usual = f"(SELECT t.{field.quoted} FROM {table.name} AS t WHERE {fitting} LIMIT 1)"
        filled = with_typical_value(table, field.name, usual, where)
        summary, variants = f"{examined.name_of(field)} is not {form} {words}.", [filled, without_rows(table, where)]
        yield examined.suspicion(
            Flaw.FORMAT, grade, field, summary, variants, where, sample.share(malformed), prior=0.7
        )
