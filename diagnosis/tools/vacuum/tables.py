"""A table as it is now."""

from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.db.catalog import Table, read_table, read_whole_table, split_name
from monitor.db.reader import Reader
from monitor.errors import CannotSee
from monitor.signals import Sign
from monitor.sql.redaction import without_literals


@dataclass(frozen=True)
class TableState(Observation):
    table: Table

    @property
    def size_bytes(self) -> int:
        return sum(part.size_bytes for part in self.table.parts)

    @property
    def summary(self) -> str:
        table = self.table
        partitions = (
            f" in {units.counted(len(table.parts), 'chunk' if table.is_hypertable else 'partition')}"
            if table.has_parts
            else ""
        )
        keys = dict.fromkeys(
            f"({without_literals(', '.join(index.keys))})" for index in table.indexes if index.is_valid
        )
        ages = [part.analyzed_seconds_ago for part in table.parts if part.analyzed_seconds_ago is not None]
        analyzed = (
            f"the last ANALYZE, {units.duration(max(ages))} ago" if ages else "its counters began, with no ANALYZE"
        )
        changed = units.counted(sum(part.unanalyzed_rows for part in table.parts), "row")
        indexes = f"indexed on {', '.join(keys)}" if keys else "no index"
        return f"The table is {units.size(self.size_bytes)}{partitions}; {indexes}; {changed} changed since {analyzed}."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.CHANGED_SINCE_ANALYZE: any(part.unanalyzed_rows for part in self.table.parts)})


def existing_table(reader: Reader, artifact: Artifact, *, whole: bool = False) -> Table:
    """With `whole`, a partition stands for its table."""
    if table := (read_whole_table if whole else read_table)(reader, *split_name(reader, artifact.name)):
        return table
    raise CannotSee("it is no table, or no longer exists")


@tool(ArtifactType.TABLE)
def inspect_table(context: ToolContext, artifact: Artifact) -> TableState:
    """Shows a table's size, partitions and indexes, when it was last analysed, and how many rows changed since."""
    with context.server(artifact.database) as reader:
        state = TableState(artifact, existing_table(reader, artifact))
    context.saw(artifact, state.summary)
    return state
