"""A definition keeps the wrong rows."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"correct the conditions of {found.culprit.id}"


KIND = pipeline_kind(
    "wrong_filter",
    content="Most filters are meant. One is blamed only if restoring or correcting it makes the check pass.",
    flaws=(Flaw.FILTER,),
    steps=EXAMINE_DEFINITIONS,
    advice=_advice,
    avoid="loosen the check to match.",
)
