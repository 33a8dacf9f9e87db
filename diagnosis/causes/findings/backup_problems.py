"""What is wrong with a backup repository, in the words that an incident and the check-up share."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from diagnosis.fixes.fix import Fix, by_hand
from monitor import units
from monitor.backups.status import TOOL_NAMES, BackupStatus

OLD_STATUS_SECONDS = 3600
"""A backup may have ended since a status of this age was written."""
_NEW_BACKUP = "the I/O of a backup, and its retention may expire an older one."
_KEEP = "delete or expire older backups before a new one has been restored in a test."


@dataclass(frozen=True)
class BackupProblem:
    variant: Literal["repository", "gap", "page_errors", "overdue"]
    headline: str
    summary: str
    fix: Fix
    is_certain: bool = True
    avoid: str = _KEEP


def name_of(status: BackupStatus) -> str:
    repository = f" (repo{status.repository})" if status.repository else ""
    return f"the stanza {status.name}{repository}" if status.tool == "pgbackrest" else f"the repository {status.name}"


def state_of(status: BackupStatus, now: float) -> str:
    tool, age = TOOL_NAMES[status.tool], status.age(now)
    if age is None or status.last_good is None:
        return f"{tool} lists no good backup of this server in {name_of(status)}."
    return (
        f"{tool}'s last good backup in {name_of(status)} is {status.last_good.label}, from {units.duration(age)} ago."
    )


def problems_of(status: BackupStatus, now: float) -> Iterator[BackupProblem]:
    """The worst first."""
    if status.error or status.other_system_id:
        yield _of_the_repository(status)
        return
    if status.gaps:
        yield _gap(status)
    if status.backups and status.backups[-1].has_page_errors:
        summary = (
            f"pgBackRest found pages with wrong checksums in {status.backups[-1].label}, or in a backup from which it "
            f"takes files. They are damaged on the server too, unless since repaired. {state_of(status, now)}"
        )
        title = "pause the expiry of backups, see in that backup's log which files are damaged, and repair those"
        fix = by_hand(title, "room in the repository.", "the next full backup has no errors.")
        yield BackupProblem("page_errors", f"The newest backup of {status.name} has damaged pages", summary, fix)
    elif not status.backups or (status.age(now) or 0) > status.allowed_age:
        yield _overdue(status, now)


def _command(status: BackupStatus, *arguments: str) -> str:
    return shlex.join(["pgbackrest", f"--stanza={status.name}", *arguments])


def _backup_now(status: BackupStatus, title: str, expect: str) -> Fix:
    repository = [f"--repo={status.repository}"] if status.repository else []
    command = _command(status, *repository, "backup") if status.tool == "pgbackrest" else 'wal-g backup-push "$PGDATA"'
    return replace(by_hand(f"{title}, as the user that makes them", _NEW_BACKUP, expect), command=command)


def _of_the_repository(status: BackupStatus) -> BackupProblem:
    tool, name = TOOL_NAMES[status.tool], name_of(status)
    if status.other_system_id:
        summary = (
            f"{tool} has {name} for the cluster with system id {status.other_system_id}, which is not this one. "
            "Its backups would restore that other cluster."
        )
        title = "find out whether this server was upgraded or made anew. "
        if status.tool == "pgbackrest":
            title += "After an upgrade, run stanza-upgrade. Otherwise give it a stanza of its own. Then take a backup"
        else:
            title += "Give it a storage prefix of its own, and take a backup"
        fix = by_hand(title, _NEW_BACKUP, "the repository has a backup of this server.")
        avoid = "delete the repository; it may have the only copy of the other cluster."
        return BackupProblem(
            "repository", f"The backups of {status.name} are of another cluster", summary, fix, True, avoid
        )
    doubt = "" if status.is_error_certain else " That may be so only for the user and host that pgmedic asks as."
    fix = by_hand("see why, as the user that makes the backups", "it archives one WAL file.", "it names the error.")
    if status.error in ("missing stanza path", "missing stanza data"):
        title = (
            "see that the repository's storage is mounted. Only if it is really lost, run stanza-create and a backup"
        )
        fix = by_hand(f"{title}. Then test it, as the user that makes the backups", fix.cost, "the check passes.")
    return BackupProblem(
        "repository",
        f"The backup repository of {status.name} is in error",
        f"{tool} reports an error for {name}: {status.error}. It lists no backup to restore.{doubt}",
        replace(fix, command=_command(status, "check")),
        status.is_error_certain,
        "run stanza-create before you have checked that the repository's storage is mounted.",
    )


def _gap(status: BackupStatus) -> BackupProblem:
    assert status.gaps
    first, files = status.gaps[0], units.counted(sum(gap.files for gap in status.gaps), "WAL file")
    span = first.first if first.files == 1 else f"{first.first} to {first.last}"
    span += f", and {units.counted(len(status.gaps) - 1, 'later gap')}" if status.gaps[1:] else ""
    summary = f"The archive of {name_of(status)} lacks {files}: {span}."
    title = "take a new backup now"
    if status.gaps[-1].is_at_end:
        summary += (
            f" The server counts all up to {status.gaps[-1].last} as archived, so they were dropped or sent elsewhere."
        )
        title = "make archive_command store the WAL in this repository, and fail when it cannot. Then take a new backup"
    newest = status.backups[-1]
    is_own_wal = first.first[8:] <= newest.first_wal[8:]
    summary += f" The newest backup, {newest.label}, cannot be {'restored' if is_own_wal else 'recovered past that'}."
    fix = _backup_now(status, title, "the server can be recovered to any time after the new backup.")
    if first.is_pending:
        summary += " The primary may not have archived that file yet."
        title = "on the primary, see whether the archiver works, and finish the current WAL file"
        cost = "one more WAL file. archive_timeout would do that regularly."
        fix = by_hand(title, cost, "the archive gets the file.", "SELECT pg_switch_wal()")
    avoid = "trust pg_stat_archiver; it knows only that archive_command succeeded."
    return BackupProblem("gap", f"WAL is missing from the archive of {status.name}", summary, fix, True, avoid)


def _overdue(status: BackupStatus, now: float) -> BackupProblem:
    summary, allowed = state_of(status, now), units.duration(status.allowed_age)
    if status.backups and status.max_age:
        summary += f" max_age is {allowed}."
    elif status.backups and status.schedule:
        usual = units.duration(status.schedule.usual_interval)
        summary += f" One usually ends every {usual}, and is overdue after {allowed}."
    elif status.backups:
        summary += f" No schedule shows yet, so one is overdue after {allowed}."
    is_old = now - status.read_at > OLD_STATUS_SECONDS
    title = "read the backup job's log, remove what stops it, and take a backup"
    fix = _backup_now(status, title, "the repository has a backup from today.")
    if is_old:
        summary += (
            f" That status was written {units.duration(now - status.read_at)} ago, so check the job that writes it."
        )
    elif status.is_running:
        summary += " A backup or an expiry is running now."
        fix = by_hand("see in its log whether the running backup makes progress", "none.", "it ends, and is listed.")
    headline = f"The last backup of {status.name} is too old" if status.backups else f"{status.name} has no backup"
    return BackupProblem("overdue", headline, summary, fix, not is_old)
