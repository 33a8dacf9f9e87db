"""A column or table was renamed or swapped, and its readers now get the wrong one."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, EXAMINE_DEFINITIONS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "Views follow a renamed column or table, and statements follow the name. An alias may also contradict"
        " its source."
    ),
    flaws=(Flaw.NAMES,),
    steps=(*EXAMINE_DEFINITIONS, *EXAMINE_COLUMNS),
    avoid="drop the old column or table with CASCADE. The views that still read it would go too.",
)
def advice(found: Suspicion) -> str:
    return f"give {found.culprit.id} and its readers the same names again"
