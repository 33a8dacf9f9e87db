"""Bulk loads slow down other work."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, cause
from diagnosis.causes.findings.statements import flood_finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import WriteLoad
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric
from monitor.sql.classification import LOADS


@cause(
    knowledge="A bulk load is always heavy. It is a cause only when other work suffers.",
    signals=(Metric.ROWS_INSERTED, Metric.WAL_BYTES, Metric.DISK_WRITTEN),
    steps=(
        Step("inspect_write_load", ArtifactType.QUERY, "See whether it slows down other work.", Metric.WRITE_FLOOD),
    ),
)
def find_large_inserts(observations: Observations) -> Iterator[Finding]:
    for flood in observations.all(WriteLoad, Metric.WRITE_FLOOD):
        if flood.stall and flood.stall.statement.command in LOADS and flood.is_bulk:
            statement = flood.stall.statement
            size = f", of {units.counted(statement.per_call.rows, 'row')} each," if statement.calls else ""
            title = "run one load at a time, in batches with a pause between them"
            yield flood_finding(
                observations,
                flood,
                "Bulk loads are slowing down other work",
                f"Large inserts{size}",
                by_hand(title, "the load takes longer.", "other queries return to their usual speed."),
            )
