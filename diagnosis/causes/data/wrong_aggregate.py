"""A definition adds up the wrong thing."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"correct the aggregate in {found.culprit.id}"


KIND = pipeline_kind(
    "wrong_aggregate",
    content=(
        "An aggregate that contradicts its alias, or whose grouping has changed, is the first view whose "
        "output is wrong."
    ),
    flaws=(Flaw.AGGREGATE,),
    steps=EXAMINE_DEFINITIONS,
    advice=_advice,
    avoid="loosen the check to match.",
)
