"""Rows refer to a key that does not exist."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"load the missing parent rows, or correct the keys in {found.culprit.name}: neither is stored here"


KIND = pipeline_kind(
    "orphan_rows",
    content=(
        "An inner join drops them without a word. The referencing column is named, whether its parents were "
        "deleted or never came."
    ),
    flaws=(Flaw.ORPHANS,),
    steps=EXAMINE_COLUMNS,
    advice=_advice,
    avoid="delete the orphans, or make up parents for them.",
)
