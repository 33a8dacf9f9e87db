"""How much of a sequence is left."""

from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, relation_of
from monitor.collectors.limits import LIMITS
from monitor.collectors.sequences import SequenceUse
from monitor.errors import CannotSee
from monitor.signals import Sign
from profiler.graph.artifact_graph import Edge


@dataclass(frozen=True)
class SequenceState(Observation):
    use: SequenceUse
    narrowest: Artifact
    """The sequence, or the column that runs out before it."""
    seconds_left: float | None

    @property
    def summary(self) -> str:
        use = self.use
        limit = f"the range of {use.narrow_column}" if use.narrow_column else "its range"
        pace = f", enough for {units.duration(self.seconds_left)} at this pace" if self.seconds_left else ""
        return (
            f"The sequence {use.name} has used {units.percent(min(1, use.used_ratio))} of {limit}: "
            f"{max(0, (use.limit - use.last_value) * (1 if use.limit > 0 else -1)):,.0f} values are left{pace}."
        )

    @property
    def signs(self) -> frozenset[Sign]:
        return frozenset([Sign.GOVERNS])


@tool(ArtifactType.SEQUENCE)
def inspect_sequence(context: ToolContext, sequence: Artifact) -> SequenceState:
    """Shows how many values a sequence has left, by its own limit or by that of the narrowest column that it feeds."""
    seen = [
        (at, use)
        for at, limits in context.window.recorded(LIMITS)
        for use in limits.sequences
        if (use.name, limits.database) == (sequence.name, sequence.database)
    ]
    if not seen:
        raise CannotSee("it has used less than half of its range")
    (first_at, first), (last_at, last) = seen[0], seen[-1]
    gained = last.used_ratio - first.used_ratio
    seconds_left = (1 - last.used_ratio) / gained * (last_at - first_at) if gained > 0 and last.used_ratio < 1 else None
    narrowest = Artifact(ArtifactType.COLUMN, last.narrow_column, sequence.database) if last.narrow_column else sequence
    state = SequenceState(sequence, last, narrowest, seconds_left)
    context.saw(sequence, state.summary)
    if last.narrow_column:
        context.link(sequence, Edge.CONSTRAINS, narrowest)
        context.saw(narrowest, f"It holds no more than {last.limit:,.0f}.")
        context.saw(Artifact(ArtifactType.TABLE, relation_of(last.narrow_column), sequence.database))
    return state
