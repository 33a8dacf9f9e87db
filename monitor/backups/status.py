"""What is known of one backup repository, whichever tool keeps it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from monitor.artifacts import Artifact, ArtifactType
from monitor.backups.schedule import DAY_SECONDS, Schedule, schedule_of
from monitor.config import BackupTool
from monitor.history.store import Stream

DEFAULT_MAX_AGE = 8 * DAY_SECONDS
"""Until a schedule shows. Hardly anybody backs up less than weekly."""
BACKUPS_KEPT = 15

TOOL_NAMES: dict[BackupTool, str] = {"pgbackrest": "pgBackRest", "wal-g": "WAL-G"}


def tool_in(archive_command: str) -> BackupTool | None:
    return next((tool for tool in TOOL_NAMES if re.search(rf"\b{tool}\b", archive_command)), None)


def stanza_in(archive_command: str) -> str | None:
    found = re.search(r"""--stanza[= ]\s*["']?([\w.-]+)""", archive_command)
    return found[1] if found else None


@dataclass(frozen=True)
class Backup:
    label: str
    finished_at: float
    first_wal: str
    has_page_errors: bool = False
    """In itself, or in an earlier backup from which it takes files."""


@dataclass(frozen=True)
class Gap:
    """WAL files that a recovery from the newest backup needs, and that the repository lacks."""

    first: str
    last: str
    files: int
    is_at_end: bool
    """The repository has nothing later, though the server has archived these."""
    is_pending: bool = False
    """The repository has nothing later, and the server is not known to have archived these."""


@dataclass(frozen=True)
class BackupStatus:
    name: str
    tool: BackupTool
    read_at: float
    """When the tool gave it. For a file, when that was written."""
    repository: int | None = None
    """Its number, where pgBackRest has several."""
    backups: tuple[Backup, ...] = ()
    """The last few of this server, oldest first."""
    error: str | None = None
    """The tool's own word for what is wrong with the repository."""
    is_error_certain: bool = True
    """False where it may lie with the user or the host that asked."""
    other_system_id: str | None = None
    """That of the cluster which the repository is for, if it is not this one."""
    is_running: bool = False
    gaps: tuple[Gap, ...] | None = None
    """None if the archive was not checked."""
    max_age: float | None = None
    """As configured."""
    schedule: Schedule | None = None

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.BACKUP, self.name)

    @property
    def last_good(self) -> Backup | None:
        return next((one for one in reversed(self.backups) if not one.has_page_errors), None)

    @property
    def is_broken(self) -> bool:
        return bool(self.error or self.other_system_id or not self.backups or self.backups[-1].has_page_errors)

    @property
    def allowed_age(self) -> float:
        return self.max_age or (self.schedule.allowed_age if self.schedule else DEFAULT_MAX_AGE)

    def with_backups(self, backups: Iterable[Backup]) -> "BackupStatus":
        ordered = sorted(backups, key=lambda one: one.finished_at)
        schedule = schedule_of([one.finished_at for one in ordered])
        return replace(self, backups=tuple(ordered[-BACKUPS_KEPT:]), schedule=schedule)

    def age(self, now: float) -> float | None:
        return max(0, now - self.last_good.finished_at) if self.last_good else None


BACKUPS = Stream("backups", list[BackupStatus])
