"""The errors that a PgBouncer has given its clients, from the counts of its log."""

from collections import Counter
from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.pooler.log import POOLER_ERRORS, Reason
from monitor.signals import Sign

REASONS_TOLD = 3


@dataclass(frozen=True)
class GivenError:
    reason: Reason
    count: int
    seconds: float
    share: float
    """Of all that it gave, apart from closing idle clients."""
    pool: Artifact | None
    host: str | None
    """Both are those with most."""

    @property
    def summary(self) -> str:
        if self.reason is Reason.NO_FILES:
            return 'Its log says "Too many open files".'
        pool = f" in the pool {self.pool.name}" if self.pool else ""
        errors = f"{units.counted(self.count, 'error')} in {units.duration(self.seconds)}"
        return f"Its log shows {errors} for {self.reason}, mostly to clients at {self.host}{pool}."


@dataclass(frozen=True)
class GivenErrors(Observation):
    errors: tuple[GivenError, ...]
    """The commonest first."""

    @property
    def summary(self) -> str:
        return " ".join(one.summary for one in self.errors[:REASONS_TOLD]) or "No error was counted in its log."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.FAILS: self.errors})


@tool(ArtifactType.POOLER)
def count_pooler_errors(context: ToolContext, pooler: Artifact) -> GivenErrors:
    """Shows why a PgBouncer has refused or disconnected clients, and which ones."""
    reads = [(at, one) for at, own in context.window.recorded(POOLER_ERRORS) for one in own if one.pooler == pooler]
    total, errors = sum(one.count for _, one in reads if one.reason is not Reason.CLIENT_IDLE_TIMEOUT), []
    for reason in dict.fromkeys(one.reason for _, one in reads):
        own = [(at, one) for at, one in reads if one.reason is reason]
        places = sum((Counter({(one.pool, one.host): one.count}) for _, one in own), Counter[tuple[str | None, ...]]())
        (name, host), count = places.most_common(1)[0][0], places.total()
        pool, seconds = Artifact(ArtifactType.POOL, name) if name else None, own[-1][0] - own[0][0] + own[0][1].seconds
        errors.append(GivenError(reason, count, seconds, count / max(count, total), pool, host))
    found = GivenErrors(pooler, tuple(sorted(errors, key=lambda one: -one.count)))
    context.saw(pooler, found.summary)
    return found
