"""A load has skipped late rows, or loaded a batch twice."""

from diagnosis.causes.findings.data import EXAMINE_STORED, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return f"rebuild {found.relation}"


KIND = pipeline_kind(
    "incremental_drift",
    content=(
        "A watermark misses rows that arrive with an earlier time. The table then differs from a full build "
        "in some periods only."
    ),
    flaws=(Flaw.LOAD_GAP,),
    steps=EXAMINE_STORED,
    advice=_advice,
    avoid="simply run the load again. It would skip the same rows, or double them once more.",
)
