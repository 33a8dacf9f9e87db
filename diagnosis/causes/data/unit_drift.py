"""Numbers are in another unit than their readers expect."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, EXAMINE_DEFINITIONS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"load those rows of {found.relation} again, since the exact factor cannot be proved"


KIND = pipeline_kind(
    "unit_drift",
    content="One batch that steps by a round factor, or a definition whose factor changed, is the usual form.",
    flaws=(Flaw.SCALE,),
    steps=(*EXAMINE_COLUMNS, *EXAMINE_DEFINITIONS),
    advice=_advice,
    avoid="rescale the report. The rows that are right would then be wrong.",
)
