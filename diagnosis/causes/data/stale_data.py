"""A materialized view was not refreshed, or a table has stopped loading."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, EXAMINE_STORED, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "The stored rows are compared with what their inputs give now. If the inputs are old too, the cause is the "
        "source that stopped loading."
    ),
    flaws=(Flaw.STALENESS,),
    steps=(*EXAMINE_STORED, *EXAMINE_DEFINITIONS),
    avoid="relax the check's freshness limit.",
)
def advice(found: Suspicion) -> str:
    return f"restart whatever loads {found.relation}, and have it catch up"
