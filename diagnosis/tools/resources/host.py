"""A program that competes with the server, and a file system that fills up."""

from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.disks import MOUNTS, Mount
from monitor.collectors.relations import RELATIONS
from monitor.db.connection import Query
from monitor.errors import CannotSee
from monitor.host.samples import CompetingProgram, Delay
from monitor.signals import Sign

STEADY_SHARE = 0.5
"""Of the readings in which a program must have delayed the server."""
FOREIGN = "files that are not the server's"


@dataclass(frozen=True)
class _Content:
    content: str
    bytes: float


_CONTENTS_QUERY = Query("disk_contents", _Content)


@dataclass(frozen=True)
class CompetingProcess(Observation):
    program: CompetingProgram
    """As last seen, with its mean share and delay."""
    is_steady: bool
    """It delayed the server in most readings from its first to its last, and not in just one of many."""
    is_over: bool
    """It has gone, or the server no longer waits for what it takes."""

    @property
    def summary(self) -> str:
        program, delay = self.program, self.program.delay
        more = f" and {len(program.pids) - 1} more like it" if len(program.pids) > 1 else ""
        text = (
            f"{program.name} (pid {self.subject.name}{more}), which is not PostgreSQL or one of its clients, "
            f"{'took' if self.is_over else 'takes'} {units.percent(program.share)} of the host's {program.resource}."
        )
        waits = (
            f" The server's sessions {'waited' if self.is_over else 'wait'} {units.duration(delay.waiting)} for the "
            f"{program.resource} for every {units.duration(delay.working)} of work."
        )
        return text + (waits if delay.waiting else "")

    @property
    def signs(self) -> frozenset[Sign]:
        return frozenset([Sign.HOLDS_UP_OTHERS])


@dataclass(frozen=True)
class MountState(Observation):
    mount: Mount
    bytes_per_second: float
    contents: dict[str, float]
    """The largest first. Empty where the server could not be asked."""
    growing_table: str | None

    @property
    def largest(self) -> str | None:
        return next(iter(self.contents), None)

    @property
    def summary(self) -> str:
        mount = self.mount
        text = f"{mount.path} ({', '.join(mount.holds)}) is {units.percent(mount.used_ratio)} full"
        text += f", with {units.size(mount.free_bytes)} free"
        if self.bytes_per_second > 0:
            text += f", enough for {units.duration(mount.free_bytes / self.bytes_per_second)} at this pace"
        sizes = ", ".join(f"{content} ({units.size(size)})" for content, size in self.contents.items() if size)
        growing = f" Most new rows go to {self.growing_table}." if self.growing_table else ""
        return f"{text}." + (f" The space goes to: {sizes}." if sizes else "") + growing

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.GOVERNS: self.contents})


@tool(ArtifactType.PROCESS)
def inspect_process(context: ToolContext, process: Artifact) -> CompetingProcess:
    """Shows what share of an exhausted CPU, disk or memory another program takes, and how long sessions wait for it."""
    samples = context.window.host
    named = [one for sample in samples for one in sample.outsiders if one.artifact == process]
    if not named:
        raise CannotSee("it took nothing that the server waited for")
    worst = max(named, key=lambda one: one.share)
    seen = {
        place: one
        for place, sample in enumerate(samples)
        for one in sample.outsiders
        if (one.name, one.resource) == (worst.name, worst.resource)
    }
    delays = [one.delay for one in seen.values()]
    mean = replace(
        seen[max(seen)],
        share=fmean(one.share for one in seen.values()),
        delay=Delay(fmean(delay.waiting for delay in delays), fmean(delay.working for delay in delays)),
    )
    is_steady = len(seen) >= max(min(2, len(samples)), STEADY_SHARE * (max(seen) - min(seen) + 1))
    # One reading without it may be a pause in the server's work.
    is_there = any(use.pid in mean.pids for use in samples[-1].processes)
    found = CompetingProcess(process, mean, is_steady, max(seen) < len(samples) - (2 if is_there else 1))
    context.saw(process, found.summary)
    return found


@tool(ArtifactType.MOUNT)
def inspect_mount(context: ToolContext, artifact: Artifact) -> MountState:
    """Shows how full a file system is, how fast it fills, and what uses its space."""
    seen = [(at, one) for at, mounts in context.window.recorded(MOUNTS) for one in mounts if one.artifact == artifact]
    if not seen:
        raise CannotSee("the server keeps nothing on it")
    (first_at, first), (last_at, mount) = seen[0], seen[-1]
    contents: dict[str, float] = {}
    with suppress(CannotSee), context.server() as reader:
        held = (*mount.holds, *(["temporary files"] if "data" in mount.holds else []))
        contents = {row.content: row.bytes for row in reader.rows(_CONTENTS_QUERY) if row.content in held}
        contents[FOREIGN] = max(0, mount.used_bytes - sum(contents.values()))
    contents = dict(sorted(contents.items(), key=lambda item: -item[1]))
    pace = (mount.used_bytes - first.used_bytes) / (last_at - first_at) if last_at > first_at else 0
    written = [table for _, one in context.window.recorded(RELATIONS) for table in one.tables if table.inserted]
    holds_tables = next(iter(contents), "").startswith(("data", "tablespace"))
    growing = max(written, key=lambda table: table.inserted).name if written and holds_tables and pace > 0 else None
    state = MountState(artifact, mount, pace, contents, growing)
    context.saw(artifact, state.summary)
    return state
