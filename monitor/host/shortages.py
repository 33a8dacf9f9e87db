"""What is recorded of a limit that the server has reached, or is near."""

import re
from dataclasses import dataclass
from typing import Literal

from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.history.store import Stream
from monitor.host.samples import NO_DELAY, Delay
from monitor.signals import Metric

Scarce = Literal["cpu", "io", "memory", "oom_kill", "processes", "process_files", "system_files", "inodes", "shm"]

NEAR_LIMIT = 0.9
METRIC_OF: dict[Scarce, Metric] = {
    "cpu": Metric.CPU_THROTTLED,
    "io": Metric.IO_THROTTLED,
    "memory": Metric.MEMORY_LIMIT_USED,
    "oom_kill": Metric.OOM_KILLED,
    "processes": Metric.PROCESSES_USED,
    "process_files": Metric.FILES_EXHAUSTED,
    "system_files": Metric.FILES_EXHAUSTED,
    "inodes": Metric.INODES_USED,
    "shm": Metric.SHARED_MEMORY_FULL,
}
SETTING_OF: dict[Scarce, Artifact] = {
    "process_files": setting_artifact("max_files_per_process"),
    "system_files": setting_artifact("fs.file-max"),
    "shm": setting_artifact("dynamic_shared_memory_type"),
}
"""For the limits that belong to no cgroup or mount."""
SUBJECT_TYPES = (ArtifactType.CGROUP, ArtifactType.SETTING, ArtifactType.MOUNT)

# The first that fits wins. Each is anchored, since a client's own value can stand in other messages.
_MESSAGES: dict[Scarce, re.Pattern[str]] = {
    "shm": re.compile("could not resize shared memory segment .*: No space left on device"),
    "system_files": re.compile(r"(could not|out of file descriptors|\w+ failed).*: Too many open files in system"),
    "process_files": re.compile(r"(could not|out of file descriptors|\w+ failed).*: Too many open files"),
    "processes": re.compile("could not fork .*: Resource temporarily unavailable"),
    "inodes": re.compile("could not (create|open) .*: No space left on device"),
}


@dataclass(frozen=True)
class Shortage:
    resource: Scarce
    subject: Artifact
    limit: float | None = None
    used: float | None = None
    """Both are in cores, bytes or a count, and for I/O in a second. None where the host cannot be seen."""
    file: str = ""
    """What sets the limit, such as cpu.max."""
    delay: Delay = NO_DELAY
    throttled_share: float = 0
    """Of the CPU quota's periods."""
    happened_at: float | None = None
    """When the last kill was counted, or the last error logged."""
    is_inherited: bool = False
    """The limit is that of a group above the server's own."""
    is_reached: bool = True
    """False for a kill that came while the group was under its limit."""

    @property
    def reading(self) -> float:
        match self.resource:
            case "cpu" | "io":
                return self.delay.waiting
            case "memory" | "processes" | "inodes":
                return (self.used or 0) / max(1, self.limit or 0)
        return 1


SHORTAGES = Stream("shortages", list[Shortage])
"""It has a sample only while there is one."""


def lacking_in(message: str) -> Scarce | None:
    """What a log entry says that the server has run out of. A full disk gives the same words as a lack of inodes."""
    return next((resource for resource, words in _MESSAGES.items() if words.match(message)), None)
