"""A load has skipped late rows, or loaded a batch twice."""

from diagnosis.causes.findings.data import EXAMINE_STORED, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge=(
        "An incremental load skips rows that arrive with a time before its watermark. The table then differs from a "
        "full rebuild in some periods only."
    ),
    flaws=(Flaw.LOAD_GAP,),
    steps=EXAMINE_STORED,
    avoid="simply run the load again. It would skip the same rows, or duplicate them again.",
)
def advice(found: Suspicion) -> str:
    return f"rebuild {found.relation}"
