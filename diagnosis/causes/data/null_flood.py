"""A source column has gone NULL in rows that should have a value."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, pipeline_kind
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


def _advice(found: Suspicion) -> str:
    return (
        f"load those rows of {found.relation} again from their source: no column or table here still holds the values"
    )


KIND = pipeline_kind(
    "null_flood",
    content=(
        "NULLs that came in with one batch point at its sender. In a join key they silently drop rows. "
        "Another column or table may still hold the values."
    ),
    flaws=(Flaw.NULLS,),
    steps=EXAMINE_COLUMNS,
    advice=_advice,
    avoid="fill them with a default, or loosen the check. That would make data up.",
)
