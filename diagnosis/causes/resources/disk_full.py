"""A file system that the server writes to is nearly full."""

from collections.abc import Iterator

from diagnosis.causes.findings import FAILING_WRITES, Finding, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.resources.host import FOREIGN, MountState
from monitor import units
from monitor.artifacts import ArtifactType
from monitor.signals import Metric, error_signal

FULL_SHARE = 0.98
"""From here on, writes may fail at any moment."""
WAL_SHARE = 0.25
"""Of the used space. With less, removing WAL would not be enough."""
_FIXES = {
    "WAL": "enlarge the disk, or lower max_wal_size and wal_keep_size and run CHECKPOINT",
    "log": "compress or remove the old log files, and have them rotated",
    "temporary files": "end the statement that writes the temporary files, and set temp_file_limit",
    FOREIGN: "find the large files that are not the server's, with du -x, and move them",
}


@cause(
    knowledge="The report says what uses the space. WAL usually piles up behind a replication slot or the archiver.",
    signals=(error_signal("53100"),),
    steps=(Step("inspect_mount", ArtifactType.MOUNT, "See what uses its space.", Metric.DISK_USED),),
)
def find_full_disks(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(MountState, Metric.DISK_USED):
        mount = found.mount
        title = _FIXES.get(found.largest or "", "enlarge the disk, or pause the largest writes")
        is_by_wal = "WAL" in mount.holds and found.contents.get("WAL", mount.used_bytes) >= WAL_SHARE * mount.used_bytes
        yield Finding(
            culprit=found.subject,
            database=None,
            via=found.subject,
            headline=f"{mount.path} is {units.percent(mount.used_ratio)} full",
            summary=found.summary,
            is_confirmed=True,
            impact=1.5 * FAILING_WRITES * observations.size.load_scale if mount.used_ratio >= FULL_SHARE else 3,
            fixes=(by_hand(title, "the price of more disk, or the loss of what you remove.", "writes keep working."),),
            avoid="delete anything in pg_wal, or run VACUUM FULL, which needs even more space.",
            variant="wal" if is_by_wal else "",
        )
