"""A definition joins on the wrong key, or on part of one."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    if found.shared_key:
        return f"aggregate the rows of {found.relation} before {found.culprit.id} joins them, and delete none of them"
    return f"correct the join in {found.culprit.id}"


KIND = pipeline_kind(
    "wrong_join_key",
    content=(
        "A join that drops or multiplies rows is suspect when another key matches better by name, constraint or count."
    ),
    flaws=(Flaw.JOIN,),
    steps=EXAMINE_DEFINITIONS,
    advice=_advice,
    avoid="add DISTINCT to hide the extra rows.",
)
