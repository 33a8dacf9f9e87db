"""A program that competes with the server, and a file system that fills up."""

from dataclasses import dataclass, replace
from statistics import fmean

from diagnosis.tools.context import ToolContext
from diagnosis.tools.registry import Observation, signs_if, tool
from diagnosis.tools.resources.space import SpaceTaker, follow_space
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.disks import MOUNTS, Mount
from monitor.errors import CannotSee
from monitor.host.samples import CompetingProgram, Delay
from monitor.signals import Sign
from profiler.space.usage import usage_in

STEADY_SHARE = 0.5
"""Of the readings in which a program must have delayed the server."""
FULL_SHARE = 0.98
"""From here on, writes may fail at any moment."""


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
            f"{program.name} (pid {self.subject.name}{more}), which is not this server or one of its clients, "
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
    """The largest first. Empty where no sizes were recorded."""
    taker: SpaceTaker | None = None

    @property
    def is_about_to_fail(self) -> bool:
        return self.mount.used_ratio >= FULL_SHARE

    @property
    def largest(self) -> str | None:
        return next(iter(self.contents), None)

    @property
    def summary(self) -> str:
        mount = self.mount
        text = f"{mount.path} ({', '.join(mount.holds)}) is {units.percent(mount.used_ratio)} full"
        text += f", with {units.size(mount.free_bytes)} free"
        if self.bytes_per_second > 0 and mount.free_bytes >= self.bytes_per_second:
            text += f", enough for {units.duration(mount.free_bytes / self.bytes_per_second)} at this pace"
        sizes = ", ".join(f"{content} ({units.size(size)})" for content, size in self.contents.items() if size)
        taker = f" Of all that, {self.taker.clauses[0]}." if self.taker and self.taker.use.table else ""
        return f"{text}." + (f" The space goes to: {sizes}." if sizes else "") + taker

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
    pace = (mount.used_bytes - first.used_bytes) / (last_at - first_at) if last_at > first_at else 0
    usage = usage_in(context.window)
    taker = follow_space(context, artifact, usage, usage.on(mount), mount.free_bytes)
    state = MountState(artifact, mount, pace, usage.contents_of(mount), taker)
    context.saw(artifact, state.summary)
    return state
