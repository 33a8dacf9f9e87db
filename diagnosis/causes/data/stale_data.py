"""A materialized view was not refreshed, or a table has stopped loading."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, EXAMINE_STORED, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"restart whatever loads {found.relation}, and have it catch up"


KIND = pipeline_kind(
    "stale_data",
    content=(
        "What is stored is compared with what its inputs give now. If those are old too, the source that "
        "stopped is named."
    ),
    flaws=(Flaw.STALENESS,),
    steps=(*EXAMINE_STORED, *EXAMINE_DEFINITIONS),
    advice=_advice,
    avoid="widen the check's allowance.",
)
