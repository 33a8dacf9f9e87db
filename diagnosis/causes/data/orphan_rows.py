"""Rows refer to a key that does not exist."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "An inner join silently drops them. The cause is the referencing column, whether its parent rows were "
        "deleted or never loaded."
    ),
    flaws=(Flaw.ORPHANS,),
    steps=EXAMINE_COLUMNS,
    avoid="delete the orphans, or make up parents for them.",
)
def advice(found: Suspicion) -> str:
    return f"load the missing parent rows, or correct the keys in {found.culprit.name}; pgmedic found no copy of either"
