"""A text column of numbers or dates has started to arrive in another format."""

from diagnosis.causes.findings.data import EXAMINE_COLUMNS, data_cause
from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Suspicion


@data_cause(
    knowledge="A cast downstream fails on the new values. Their sender has changed a locale or a format.",
    flaws=(Flaw.FORMAT,),
    steps=EXAMINE_COLUMNS,
    avoid="turn the values that fail the cast into NULL. That hides them.",
)
def advice(found: Suspicion) -> str:
    return f"have the sender of {found.relation} use the old format, and load those rows again"
