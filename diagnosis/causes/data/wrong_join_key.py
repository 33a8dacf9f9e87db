"""A view or model joins on the wrong key, or on part of one."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "A join that drops or multiplies rows is suspect when another key matches better by name, constraint or count."
    ),
    flaws=(Flaw.JOIN,),
    steps=EXAMINE_DEFINITIONS,
    avoid="add DISTINCT to hide the extra rows.",
)
def advice(found: Suspicion) -> str:
    if found.shared_key:
        return f"aggregate the rows of {found.relation} before {found.culprit.id} joins them, and delete none of them"
    return f"correct the join in {found.culprit.id}"
