"""Numbers are in another unit than their readers expect."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, EXAMINE_DEFINITIONS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge="Usually one batch differs by a round factor, such as 100, or a factor in a definition has changed.",
    flaws=(Flaw.SCALE,),
    steps=(*EXAMINE_COLUMNS, *EXAMINE_DEFINITIONS),
    avoid="rescale the report. The rows that are right would then be wrong.",
)
def advice(found: Suspicion) -> str:
    return f"load those rows of {found.relation} again, since the exact factor cannot be proved"
