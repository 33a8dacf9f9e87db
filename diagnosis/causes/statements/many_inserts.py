"""Many clients insert one row at a time."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.statements import flood_finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import WriteLoad
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, wait_signal
from monitor.sql.classification import LOADS


@cause(
    knowledge=(
        "With more writers than cores, they only wait for each other. Fewer clients with larger batches write more."
    ),
    signals=(Metric.ROWS_INSERTED, Metric.ACTIVE_SESSIONS, wait_signal("LWLock")),
    steps=(
        Step("inspect_write_load", ArtifactType.QUERY, "See whether it slows down other work.", Metric.WRITE_FLOOD),
    ),
)
def find_insert_crowds(observations: Observations) -> Iterator[Finding]:
    for flood in observations.all(WriteLoad, Metric.WRITE_FLOOD):
        if flood.stall and flood.stall.statement.command in LOADS and not flood.is_bulk:
            title = "limit these clients to about one per core, and send hundreds of rows in each INSERT or COPY"
            yield flood_finding(
                observations,
                flood,
                "Many small inserts are saturating the server",
                f"Small inserts, {flood.stall.statement.rate:,.0f} a second,",
                by_hand(title, "rows wait a moment to be batched.", "the same rows are written with far less CPU."),
            )
