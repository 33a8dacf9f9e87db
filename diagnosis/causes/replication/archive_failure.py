"""WAL is not being archived, so it piles up, and point-in-time recovery cannot go past it."""

from collections.abc import Iterator

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.wal import ArchiverState
from monitor.artifacts import ArtifactType
from monitor.logs.archiver import Trouble, trouble_in
from monitor.signals import Metric

_REMEDIES: dict[Trouble, str] = {
    "space": "enlarge the archive's storage, or expire old backups with the backup tool",
    "rights": "let the server's user read and write the archive's files: check their owner and mode",
    "storage": "repair or mount again the file system that holds the archive",
    "network": "restore the connection to the archive's host",
    "keys": "correct the keys with which the archive is reached",
    "stopped": "ask who ran `pgbackrest stop`, and then run `pgbackrest start` for the stanza",
    "other cluster": (
        "the repository is another cluster's, so check its path and the stanza's name. If this server replaces that "
        "one, as after an upgrade, run `pgbackrest stanza-upgrade` and take a full backup"
    ),
    "unknown": (
        'read what the command printed in the server\'s log, before "archive command failed" (in the .log file, with '
        "csvlog or jsonlog), and fix that error"
    ),
}
_FASTER_COSTS = "more CPU, or a larger archive."


@cause(
    knowledge="It is reported when the last attempt to archive was a failure, or the queue does not drain.",
    signals=(Metric.DISK_USED,),
    steps=(Step("inspect_archiver", ArtifactType.METRIC, "See whether it fails or is slow.", Metric.ARCHIVE_STUCK),),
)
def find_stuck_archiver(observations: Observations) -> Iterator[Finding]:
    for found in observations.all(ArchiverState, Metric.ARCHIVE_STUCK):
        if not found.is_stuck:
            yield advice(found.subject, found.summary)
            continue
        is_slow = found.is_moving and not (found.is_unset or found.archiver.is_last_try_failed)
        yield Finding(
            culprit=found.setting,
            database=None,
            via=found.setting,
            headline="WAL is archived more slowly than it is written" if is_slow else "WAL is not being archived",
            summary=found.summary,
            is_confirmed=True,
            impact=2,
            fixes=(
                by_hand(_fix_title(found), _FASTER_COSTS if is_slow else "none.", "the archiver catches up by itself."),
            ),
            avoid="delete WAL files, or archive with a command that does nothing; the archive would have a gap.",
        )


def _fix_title(found: ArchiverState) -> str:
    name = found.setting.name
    if found.is_unset:
        return f"set {name}, and reload"
    if not found.archiver.is_last_try_failed:
        hangs = "see with ps whether the command hangs, as on a lost mount or connection. If it is only slow, "
        return ("" if found.is_moving else hangs) + (
            f"have {name} compress less, as with lz4, and send several files at once (in pgBackRest, archive-async "
            "and process-max). Meanwhile, pause any bulk load"
        )
    return _REMEDIES[trouble_in(found.printed or "")]
