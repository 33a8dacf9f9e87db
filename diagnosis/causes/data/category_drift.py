"""A column has begun to use labels that the pipeline does not know."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"ask the sender of {found.relation} what the new labels mean, and map them in the views that read it"


KIND = pipeline_kind(
    "category_drift",
    content=(
        "A new label that takes an old one's place is mapped in the views that read it. The source keeps what"
        " it was sent."
    ),
    flaws=(Flaw.LABELS,),
    steps=EXAMINE_COLUMNS,
    advice=_advice,
    avoid="rewrite the source, or add the label to the check without knowing what it means.",
)
