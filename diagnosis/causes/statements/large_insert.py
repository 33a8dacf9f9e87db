"""Bulk loads crowd out other work."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.causes.findings.statements import flood_finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.statements.load_patterns import WriteLoad
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric
from monitor.sql.classification import LOADS

CHUNK = Chunk(
    name="large insert",
    content="A bulk load is heavy by nature. It is a cause only when it takes the server from others.",
    metrics=(Metric.ROWS_INSERTED, Metric.WAL_BYTES, Metric.DISK_WRITTEN),
    steps=(Step("inspect_write_load", ArtifactType.QUERY, "See whether it crowds others out.", Metric.WRITE_FLOOD),),
)


def find_large_inserts(observations: Observations) -> Iterator[Finding]:
    for flood in observations.all(WriteLoad):
        if flood.stall and flood.stall.statement.command in LOADS and flood.is_bulk:
            statement = flood.stall.statement
            size = f", of {units.counted(statement.per_call.rows, 'row')} each," if statement.calls else ""
            title = "run one load at a time, in batches with a pause between them"
            yield flood_finding(
                observations,
                flood,
                "Bulk loads crowd out other work",
                f"Large inserts{size}",
                by_hand(title, "the load takes longer.", "other statements get their usual speed back."),
            )


KIND = CauseKind("large_insert", CHUNK, (WriteLoad,), find_large_inserts, explains=("small_buffers",))
