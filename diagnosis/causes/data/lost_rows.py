"""Rows have been deleted from a table."""

from diagnosis.causes.findings.data import EXAMINE_DEFINITIONS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "The table has fewer rows than when its checks last passed. Rows that others still refer to are reported as "
        "orphans."
    ),
    flaws=(Flaw.LOST_ROWS,),
    steps=EXAMINE_DEFINITIONS,
    avoid="loosen the check to make it pass.",
)
def advice(found: Suspicion) -> str:
    return f"find out what deleted rows from {found.relation}, and restore them from their source or a backup"
