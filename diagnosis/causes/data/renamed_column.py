"""A name no longer stands for what its readers take it for."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, EXAMINE_DEFINITIONS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"give {found.culprit.id} and its readers the same names again"


KIND = pipeline_kind(
    "renamed_column",
    content=(
        "Views follow a renamed column or table, and statements follow the name. An alias may also contradict"
        " its source."
    ),
    flaws=(Flaw.NAMES,),
    steps=(*EXAMINE_DEFINITIONS, *EXAMINE_COLUMNS),
    advice=_advice,
    avoid="drop the old column or table with CASCADE. The views that still read it would go too.",
)
