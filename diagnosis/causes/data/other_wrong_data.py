"""A definition changed in some other way, a table lost rows, values were edited, or texts cannot be cast."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, EXAMINE_DEFINITIONS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    if found.flaw is Flaw.FORMAT:
        return f"have the sender of {found.relation} use the old format, and load those rows again"
    return f"find out what changed {found.relation}, and restore it from its source or a backup"


KIND = pipeline_kind(
    "other",
    content="Follow a change upstream to the moment that the check began to fail.",
    flaws=(Flaw.EXPRESSION, Flaw.LOST_ROWS, Flaw.FORMAT, Flaw.EDITED),
    steps=(*EXAMINE_DEFINITIONS, *EXAMINE_COLUMNS),
    advice=_advice,
    avoid="loosen the check to match.",
)
