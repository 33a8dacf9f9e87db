"""The server has reached a limit of its container or of the operating system."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from diagnosis.causes.findings import FAILING_LOGINS, Finding, Specificity, advice, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.repeated_errors import repeated_errors
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.promotions import Promotion
from diagnosis.tools.resources.shortages import MOST, ReachedLimit, ReachedLimits
from diagnosis.tools.statements.costs import quoted
from monitor import units
from monitor.artifacts import metric_artifact
from monitor.host.shortages import METRIC_OF, NEAR_LIMIT, SUBJECT_TYPES, Scarce, lacking_in
from monitor.signals import Metric, Sign


class _Words(NamedTuple):
    headline: str
    fix: str
    cost: str
    avoid: str


_RESTART = "a restart of the container, unless its runtime can change that in place."
_RAISE_MEMORY = "raise the memory limit (limits.memory, --memory or MemoryMax=)"
_WORDS: dict[Scarce, _Words] = {
    "cpu": _Words(
        "A CPU quota is throttling PostgreSQL",
        "raise the CPU limit (limits.cpu, --cpus or CPUQuota=), or send the server less work",
        _RESTART,
        "add connections or parallel workers; they share the same quota.",
    ),
    "io": _Words(
        "An I/O limit is throttling PostgreSQL",
        "raise that I/O limit (io.max, --device-read-iops or IOReadIOPSMax=, and their like)",
        "other users of the disk get less of it.",
        "turn off fsync; a crash would then lose data.",
    ),
    "memory": _Words(
        "PostgreSQL is near its memory limit",
        f"{_RAISE_MEMORY}, or lower shared_buffers, work_mem or the number of connections",
        _RESTART,
        "drop the page cache; it is not counted here.",
    ),
    "oom_kill": _Words(
        "The OOM killer killed a process of PostgreSQL",
        f"keep that work from running again as it is, by a lower work_mem or smaller batches, or {_RAISE_MEMORY}",
        "queries may spill to disk. A higher limit may need a restart.",
        "turn off the OOM killer; the server would hang at its limit.",
    ),
    "processes": _Words(
        "PostgreSQL is running out of processes",
        "raise the limit (podPidsLimit, --pids-limit or TasksMax=) above max_connections and the workers",
        _RESTART,
        "raise max_connections; each connection needs a process.",
    ),
    "process_files": _Words(
        "PostgreSQL is running out of file handles",
        "raise the limit on open files (LimitNOFILE= or --ulimit nofile), or set max_files_per_process well below it",
        "a restart of the server.",
        "raise max_files_per_process; each process would keep more files open.",
    ),
    "system_files": _Words(
        "The host is running out of file handles",
        "raise fs.file-max with sysctl, and find the process that has most entries in /proc/PID/fd",
        "a little kernel memory.",
        "raise ulimit -n; the limit that is reached is the whole host's.",
    ),
    "inodes": _Words(
        "A file system of PostgreSQL is running out of inodes",
        "find the folder with most files (du --inodes), and drop unused tables or grow the file system",
        "check with the owner before you drop or delete anything.",
        "delete files in the data directory by hand, or trust the free space that df shows.",
    ),
    "shm": _Words(
        "/dev/shm is too small for parallel queries",
        "enlarge /dev/shm (--shm-size, or an emptyDir with medium Memory). Until then, set "
        "max_parallel_workers_per_gather = 0 for the role that runs that query",
        "a restart of the container. Without parallel workers, large queries take longer.",
        "free disk space or raise shared_buffers; neither is what ran out.",
    ),
}
_LEADER_HAS_FAILED = ("could not map dynamic shared memory segment", "could not attach to dynamic shared area")
"""What the parallel workers of a query then say."""
_METRICS = tuple(dict.fromkeys(METRIC_OF.values()))


@cause(
    knowledge=(
        "In a container the host's totals say nothing. A CPU or I/O limit is a cause only while sessions measurably "
        "wait for it, and the page cache is not memory in use."
    ),
    signals=(*_METRICS, Metric.HOST_CPU, Metric.HOST_MEMORY),
    steps=tuple(
        Step("inspect_limit", type, "See which limit it reached, and what waits.", Sign.AT_A_LIMIT)
        for type in SUBJECT_TYPES
    ),
)
def find_reached_limits(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(ReachedLimits, *_METRICS):
        for limit in found.limits:
            resource = limit.shortage.resource
            if not observations.shows(found.subject, METRIC_OF[resource]):
                continue
            if not limit.is_steady:
                yield advice(found.subject, f"For a moment only: {limit.summary}")
            elif resource in ("cpu", "io"):
                yield _throttling(observations, _finding(limit), limit)
            elif resource == "oom_kill":
                yield _kill(observations, _finding(limit), limit)
            else:
                yield _exhaustion(observations, _finding(limit), limit)


def _finding(limit: ReachedLimit) -> Finding:
    subject, words = limit.shortage.subject, _WORDS[limit.shortage.resource]
    return Finding(
        culprit=subject,
        database=None,
        via=subject,
        headline=words.headline,
        summary=limit.summary,
        is_confirmed=True,
        impact=1,
        is_over=limit.is_over,
        fixes=(by_hand(words.fix, words.cost, "the limit is no longer reached."),),
        avoid=words.avoid,
    )


def _throttling(observations: Observations, finding: Finding, limit: ReachedLimit) -> Finding:
    shortage = limit.shortage
    finding = replace(finding, impact=shortage.delay.waiting, victims=frozenset(limit.slowed), variant="throttled")
    if shortage.resource == "cpu" and limit.server_cores and limit.server_cores < MOST * (shortage.used or 0):
        return replace(finding, summary=f"{finding.summary} Other programs in it use the rest.", variant="shared_quota")
    if limit.heaviest is None or (heaviest := observations.window.statement(limit.heaviest)) is None:
        return finding
    costly = f"The query {quoted(heaviest)} takes {units.percent(heaviest.share)} of database time."
    cheaper = by_hand("make that query cheaper, or run it less often", "work for its owner.", "the waits end.")
    return replace(
        finding,
        via=heaviest.artifact,
        summary=f"{finding.summary} {costly}",
        fixes=(*finding.fixes, cheaper),
        # Whatever says why that query is costly comes first.
        specificity=Specificity.CIRCUMSTANTIAL,
    )


def _kill(observations: Observations, finding: Finding, limit: ReachedLimit) -> Finding:
    if not limit.shortage.is_reached:
        title = "free memory on the host, or keep that work from running again as it is, by a lower work_mem"
        fix = by_hand(title, "other programs get less, or queries spill to disk.", "nothing is killed again.")
        finding = replace(finding, fixes=(fix,), avoid="raise the memory limit; the host would run out sooner.")
    symptoms = {symptom.metric for symptom in observations.description.symptoms}
    has_crashed = not symptoms.isdisjoint((Metric.CRASHES, Metric.SERVER_UP))
    if not limit.killed and not has_crashed:
        title = "find the killed process in the kernel's log (dmesg), and give it a limit of its own"
        return replace(
            finding,
            headline="The OOM killer killed a process in the server's cgroup",
            summary=f"{finding.summary} PostgreSQL was not seen to crash, so it may have been another program.",
            fixes=(by_hand(title, "none.", "PostgreSQL is not the next to be killed."), *finding.fixes),
        )
    is_down = observations.inputs.outage is not None
    is_replaced = any(one.is_replaced for one in observations.all(Promotion))
    title = f"start PostgreSQL, unless it restarts by itself. Then {finding.fixes[0].title}"
    start = by_hand(title, "startup replays the WAL first.", "it stays up.")
    return replace(
        finding,
        summary=f"{finding.summary} That ended every session" + (", and the server is down." if is_down else "."),
        impact=FAILING_LOGINS * observations.size.load_scale,
        fixes=(start,) if is_down and not is_replaced else finding.fixes,
        victims=frozenset([metric_artifact(Metric.HOST_MEMORY)]),
        variant="oom_kill",
    )


def _is_for_lack_of(resource: Scarce, message: str) -> bool:
    return lacking_in(message) == resource or (resource == "shm" and message.startswith(_LEADER_HAS_FAILED))


def _exhaustion(observations: Observations, finding: Finding, limit: ReachedLimit) -> Finding:
    resource = limit.shortage.resource
    if limit.shortage.reading < NEAR_LIMIT:
        return advice(finding.culprit, limit.summary)
    errors = [error for error in repeated_errors(observations) if _is_for_lack_of(resource, error.entry.message)]
    failing = filter(None, (one for error in errors for one in (error.named.artifact, error.query)))
    return replace(
        finding,
        impact=FAILING_LOGINS * observations.size.load_scale if limit.errors else 0.5,
        victims=frozenset(failing),
        variant="memory" if resource == "memory" else "inodes" if resource == "inodes" else "exhausted",
    )
