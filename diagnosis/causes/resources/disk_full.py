"""A file system that the server writes to is nearly full."""

from collections.abc import Iterator

from diagnosis.causes.findings import CauseKind, Finding
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.host import FOREIGN, MountState
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, error_signal

_CURES = {
    "WAL": "enlarge it, or lower max_wal_size and wal_keep_size and run CHECKPOINT",
    "log": "compress or remove the old log files, and have them rotated",
    "temporary files": "end the statement that writes the temporary files, and set temp_file_limit",
    FOREIGN: "find the large files that are not the server's, with du -x, and move them",
}

CHUNK = Chunk(
    name="disk full",
    content="Say what takes the room. WAL that piles up has a reason of its own: a slot, or the archiver.",
    metrics=(error_signal("53100"),),
    steps=(Step("inspect_mount", ArtifactType.MOUNT, "See what takes its room.", Metric.DISK_USED),),
)


def find_full_disks(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(MountState):
        mount = found.mount
        title = _CURES.get(found.largest or "", "enlarge it, or hold back what is being written")
        is_by_wal = "WAL" in mount.holds and found.contents.get("WAL", mount.used_bytes) >= mount.used_bytes / 4
        yield Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=f"{mount.path} is {units.percent(mount.used_ratio)} full",
            summary=found.summary,
            is_confirmed=True,
            impact=30 if mount.used_ratio >= 0.98 else 3,
            fixes=(by_hand(title, "disk, or what is removed.", "writes go on working."),),
            avoid="delete anything in pg_wal, or run VACUUM FULL, which needs more room still.",
            effect_of=("wal_retention", "archive_failure") if is_by_wal else (),
        )


KIND = CauseKind("disk_full", CHUNK, (MountState,), find_full_disks)
