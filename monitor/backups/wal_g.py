"""Reads `wal-g backup-list` and `wal-show`. Unlike `wal-verify`, they need no login to the server."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from monitor.backups.output import output_of
from monitor.backups.segments import Archive, ServerView
from monitor.backups.status import Backup, BackupStatus
from monitor.config import BackupConfig
from monitor.errors import CannotSee


def read(config: BackupConfig, server: ServerView, unseen: list[str]) -> Iterator[BackupStatus]:
    """`unseen` gets whatever could be read only in part."""
    with output_of(config, config.status_file, "backup-list", "--detail", "--json") as output:
        # With no backup, older versions print nothing. An empty file is more likely that of a job that failed.
        entries = json.loads(output.file.read().strip() or (b"" if config.status_file else b"[]")) or []
        listed = [(_backup(one), str(one.get("system_identifier") or "")) for one in entries]
    listed.sort(key=lambda one: one[0].finished_at)
    own = [backup for backup, system_id in listed if system_id in ("", server.system_id or system_id)]
    status = BackupStatus(
        config.name or config.tool,
        config.tool,
        output.ended_at,
        other_system_id=listed[-1][1] if listed and listed[-1][0] not in own else None,
        max_age=config.max_age,
    ).with_backups(own)
    if own and not status.other_system_id and (config.archive_file or not config.status_file):
        try:
            status = _with_gaps(status, config, server)
        except CannotSee as failure:
            unseen.append(f"the archive was not checked, since {failure}")
    yield status


def _backup(entry: dict[str, str]) -> Backup:
    return Backup(
        entry["backup_name"], datetime.fromisoformat(entry["finish_time"]).timestamp(), entry["wal_file_name"]
    )


def _with_gaps(status: BackupStatus, config: BackupConfig, server: ServerView) -> BackupStatus:
    with output_of(config, config.archive_file, "wal-show", "--detailed-json", "--without-backups") as output:
        if output.ended_at < status.backups[-1].finished_at:  # A listing that is older than the backup lacks its WAL.
            return status
        archive = Archive(server.segment_bytes)
        for timeline in json.load(output.file) or ():
            archive.add(timeline["start_segment"], timeline["end_segment"], timeline["missing_segments"] or ())
        return replace(status, gaps=archive.gaps_against(server, status.backups[-1].first_wal, output.began_at))
