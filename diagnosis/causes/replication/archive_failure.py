"""WAL is not being archived, so it piles up, and point-in-time recovery cannot go past it."""

import re
from collections.abc import Iterator

from diagnosis.causes.findings import Finding, advice, cause
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.replication.wal import ArchiverState
from monitor.artifacts import ArtifactType
from monitor.signals import Metric

_REMEDIES = {
    "^No space|^Disk quota": "enlarge the archive's storage, or expire old backups with the backup tool",
    "^Permission denied": "let the server's user read and write the archive's files: check their owner and mode",
    "^Read-only|^Stale|^Input/output": "repair or mount again the file system that holds the archive",
    "^Connection|^No route|^Network|^Name or": "restore the connection to the archive's host",
    "^Host key|^AccessDenied|^Invalid|^Signature|^Expired": "correct the keys with which the archive is reached",
    "^stop file exists": "ask who ran `pgbackrest stop`, and then run `pgbackrest start` for the stanza",
}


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
        yield Finding(
            culprit=found.setting,
            database=None,
            via=found.setting,
            headline="WAL is not being archived",
            summary=found.summary,
            is_confirmed=True,
            impact=2,
            fixes=(by_hand(_fix_title(found), "none.", "the archiver catches up by itself."),),
            avoid="delete WAL files, or archive with a command that does nothing; the archive would have a gap.",
        )


def _fix_title(found: ArchiverState) -> str:
    name = found.setting.name
    if found.is_unset:
        return f"set {name}, and reload"
    if not found.archiver.is_last_try_failed:
        return f"make {name} faster, or write less WAL"
    if known := next((title for words, title in _REMEDIES.items() if re.search(words, found.printed or "", re.I)), ""):
        return known
    return (
        'read what the command printed in the server\'s log, before "archive command failed" (in the .log file, with '
        "csvlog or jsonlog), and fix that error"
    )
