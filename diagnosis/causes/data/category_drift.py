"""A column has started to use labels that the views downstream do not know."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "A new label that replaces an old one is mapped in the views that read it. The source stays as it was sent."
    ),
    flaws=(Flaw.LABELS,),
    steps=EXAMINE_COLUMNS,
    avoid="rewrite the source, or add the label to the check without knowing what it means.",
)
def advice(found: Suspicion) -> str:
    return f"ask the sender of {found.relation} what the new labels mean, and map them in the views that read it"
