"""A view or model aggregates the wrong thing."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=("The cause is the first view whose aggregate contradicts its alias, or whose grouping has changed."),
    flaws=(Flaw.AGGREGATE,),
    steps=EXAMINE_DEFINITIONS,
    avoid="loosen the check to make it pass.",
)
def advice(found: Suspicion) -> str:
    return f"correct the aggregate in {found.culprit.id}"
