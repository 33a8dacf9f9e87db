"""Times are off by a fixed amount, or by a time zone."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, EXAMINE_DEFINITIONS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"load those rows of {found.relation} again, since the exact shift cannot be proved"


KIND = pipeline_kind(
    "temporal_shift",
    content=(
        "A shift is proved against the same rows as they were, another time in the row, or a check that only "
        "one amount satisfies."
    ),
    flaws=(Flaw.SHIFT,),
    steps=(*EXAMINE_COLUMNS, *EXAMINE_DEFINITIONS),
    advice=_advice,
    avoid="shift them by eye. A zone's offset changes with daylight saving.",
)
