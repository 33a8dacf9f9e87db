"""A table has several rows for one key."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return (
        f"look at the rows of {found.relation} that share a key, since they differ. If only one can be right, keep "
        "that and make the key unique. If all are valid, aggregate them where they are joined"
    )


KIND = pipeline_kind(
    "duplicate_keys",
    content=(
        "Blame the constraint that was dropped, or else the key column. Only exact copies can be set aside "
        "without a choice."
    ),
    flaws=(Flaw.COPIES,),
    steps=EXAMINE_COLUMNS,
    advice=_advice,
    avoid="add DISTINCT downstream. It hides the copies, and the next ones too.",
)
