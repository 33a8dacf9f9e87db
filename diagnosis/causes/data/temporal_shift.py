"""Times are off by a fixed amount, or by a time zone."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, EXAMINE_DEFINITIONS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "A shift is proved by the earlier values of the same rows, by another timestamp in the row, or by a check "
        "that only one offset satisfies."
    ),
    flaws=(Flaw.SHIFT,),
    steps=(*EXAMINE_COLUMNS, *EXAMINE_DEFINITIONS),
    avoid="shift them by a guessed amount. A time zone's offset changes with daylight saving.",
)
def advice(found: Suspicion) -> str:
    return f"load those rows of {found.relation} again, since the exact shift cannot be proved"
