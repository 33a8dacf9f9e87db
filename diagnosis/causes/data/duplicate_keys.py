"""A table has several rows for one key."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "The cause is the constraint that was dropped, or else the key column. Only exact copies can be removed "
        "automatically."
    ),
    flaws=(Flaw.COPIES,),
    steps=EXAMINE_COLUMNS,
    avoid="add DISTINCT downstream. It hides the copies, and the next ones too.",
)
def advice(found: Suspicion) -> str:
    return (
        f"compare the rows of {found.relation} that share a key; their values differ. If only one is right, keep "
        "that and make the key unique. If all are valid, aggregate them where they are joined"
    )
