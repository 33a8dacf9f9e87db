"""A view or model keeps the wrong rows."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge="Most filters are intended. One is blamed only if restoring or correcting it makes the check pass.",
    flaws=(Flaw.FILTER,),
    steps=EXAMINE_DEFINITIONS,
    avoid="loosen the check to make it pass.",
)
def advice(found: Suspicion) -> str:
    return f"correct the conditions of {found.culprit.id}"
