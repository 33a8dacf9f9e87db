"""A source column has gone NULL in rows that should have a value."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "NULLs that arrived in one batch point to its sender. In a join key they silently drop rows. Another column "
        "or table may still have the values."
    ),
    flaws=(Flaw.NULLS,),
    steps=EXAMINE_COLUMNS,
    avoid="fill them with a default, or loosen the check. That would make data up.",
)
def advice(found: Suspicion) -> str:
    return f"load those rows of {found.relation} again from their source; pgmedic found no other copy of the values"
