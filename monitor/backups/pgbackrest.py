"""Reads `pgbackrest info`, and `repo-ls` for the archive: info shows only its first and last file."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from monitor.backups.output import NOT_PERMITTED, output_of
from monitor.backups.segments import Archive, ServerView
from monitor.backups.status import Backup, BackupStatus, stanza_in
from monitor.config import BackupConfig
from monitor.errors import CannotSee

_OK, _NO_BACKUP, _OTHER = 0, 2, 99
_ERRORS = {1: "missing stanza path", 3: "missing stanza data", 5: "database mismatch across repos"}
_QUIET = "--log-level-console=error"
_ARCHIVED_FILE = re.compile(rb"([0-9A-F]{24})-[0-9a-f]{40}")

Json = dict[str, Any]


def read(config: BackupConfig, server: ServerView, unseen: list[str]) -> Iterator[BackupStatus]:
    """One status for each repository. `unseen` gets whatever could be read only in part."""
    name = config.name or stanza_in(server.archive_command)
    only = [f"--stanza={name}"] if name else []
    with output_of(config, config.status_file, *only, _QUIET, "--output=json", "info") as output:
        stanza = _chosen(json.load(output.file), name, server.system_id)
        # Before 2.33 there is one repository, and no list of them.
        repositories = stanza.get("repo") or [{"key": 1, "status": stanza["status"]}]
        for repository in repositories:
            key = repository["key"]
            status = BackupStatus(
                stanza["name"],
                config.tool,
                output.ended_at,
                key if len(repositories) > 1 else None,
                is_running=bool(stanza["status"].get("lock", {}).get("backup", {}).get("held")),
                max_age=config.max_age,
            )
            if (code := repository["status"]["code"]) not in (_OK, _NO_BACKUP):
                yield from _in_error(status, code, repository["status"]["message"], unseen)
                continue
            clusters = [one for one in stanza["db"] if one.get("repo-key", 1) == key]
            current = max(clusters, key=lambda one: one["id"])
            if server.system_id not in (None, system_id := str(current["system-id"])):
                yield replace(status, other_system_id=system_id)
                continue
            backups, archives = (_of(stanza[part], current["id"], key) for part in ("backup", "archive"))
            status = status.with_backups(_backups(backups))
            if status.backups and archives:
                status = _with_gaps(status, config, server, archives[0], output.began_at, unseen)
            yield status


def _chosen(stanzas: list[Json], name: str | None, system_id: str | None) -> Json:
    if name:
        named = [one for one in stanzas if one["name"] == name]
    else:
        named = [one for one in stanzas if any(str(db["system-id"]) == system_id for db in one["db"])] or stanzas
    if len(named) != 1:
        raise CannotSee(
            f"it does not list the stanza {name}" if name else "name must say which stanza is this server's"
        )
    return named[0]


def _of(entries: list[Json], cluster: int, repository: int) -> list[Json]:
    return [
        one for one in entries if (one["database"]["id"], one["database"].get("repo-key", 1)) == (cluster, repository)
    ]


def _in_error(status: BackupStatus, code: int, message: str, unseen: list[str]) -> Iterator[BackupStatus]:
    if "Permission denied" in message:
        unseen.append(f"the command {NOT_PERMITTED}")
    else:
        # The rest of the message can quote a request to the storage.
        kind = re.match(r"\[(\w+)]", message)
        error = _ERRORS.get(code) or (kind[1] if kind else f"status code {code}")
        yield replace(status, error=error, is_error_certain=code != _OTHER)


def _backups(entries: list[Json]) -> list[Backup]:
    damaged = {one["label"] for one in entries if one.get("error")}
    return [
        Backup(
            one["label"],
            float(one["timestamp"]["stop"]),
            one["archive"]["start"] or "",
            not damaged.isdisjoint([one["label"], *(one.get("reference") or ())]),
        )
        for one in entries
    ]


def _with_gaps(
    status: BackupStatus, config: BackupConfig, server: ServerView, listed: Json, listed_at: float, unseen: list[str]
) -> BackupStatus:
    if not (first_needed := status.backups[-1].first_wal):  # It was taken with the server stopped.
        return status
    # One file cannot list several repositories.
    if not config.status_file or (config.archive_file and status.repository is None):
        repository = [f"--repo={status.repository}"] if status.repository else []
        arguments = (*repository, _QUIET, "--recurse", "repo-ls", f"archive/{status.name}/{listed['id']}")
        try:
            with output_of(config, config.archive_file, *arguments) as output:
                archive, count = Archive(server.segment_bytes), 0
                for found in filter(None, map(_ARCHIVED_FILE.search, output.file)):
                    archive.add(name := found[1].decode(), name)
                    count += 1
                if listed["max"] and not count:
                    raise ValueError("info has seen files")
                # A listing that is older than the backup lacks its WAL.
                if output.ended_at >= status.backups[-1].finished_at:
                    return replace(status, gaps=archive.gaps_against(server, first_needed, output.began_at))
        except CannotSee as failure:
            unseen.append(f"only the ends of the archive were checked, since {failure}")
    ends, archived = Archive(server.segment_bytes), server.archived_by(listed_at)
    if not archived or (listed["max"] or "")[:8] > archived[:8]:  # The end of another timeline says nothing of ours.
        return status
    if listed["max"]:
        ends.add(listed["min"], listed["max"])
    return replace(status, gaps=ends.gaps(first_needed, archived))
