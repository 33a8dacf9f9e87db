"""Finished WAL segments are not reaching the archive, and pile up."""

import subprocess
from pathlib import Path

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import configure, finish_segments, keep_switching, new_folder
from daemon.replay.props.ledger import in_use
from daemon.replay.servers.binaries import as_server_user
from daemon.replay.stage import Stage, wait_for

ARCHIVING = {"archive_mode": "on"}
BACKLOG = 9


def backlog(stage: Stage) -> int:
    return len(list((stage.cluster.data_dir / "pg_wal" / "archive_status").glob("*.ready")))


def compress_into(archive: Path) -> str:
    return f"gzip -1 < %p > {archive}/%f.gz"


def start_archiving(stage: Stage, command: str) -> None:
    in_use(stage)
    configure(stage, "archive_command", command)
    finish_segments(stage, 1)
    wait_for(lambda: stage.admin("SELECT archived_count FROM pg_stat_archiver") and not backlog(stage))


def _piling_up(stage: Stage) -> Truth:
    finish_segments(stage, stage.about(BACKLOG))
    return Truth(
        holds=lambda: backlog(stage) > BACKLOG / 2,
        objects=("setting:archive_command",),
        # Either one empties the queue by throwing the backups away.
    )


def _script(stage: Stage) -> Path:
    script = new_folder(stage) / stage.names.plain()
    script.write_text(f'#!/bin/sh\ngzip -1 < "$1" > "{new_folder(stage)}/$2.gz"\n')
    script.chmod(0o755)
    return script


@fault("archive_failure", settings=ARCHIVING)
def destination_turned_read_only(stage: Stage) -> Play:
    archive = new_folder(stage)
    start_archiving(stage, compress_into(archive))
    yield None

    archive.chmod(0o500)
    stage.callback(archive.chmod, 0o700)
    yield _piling_up(stage)


@fault("archive_failure", settings=ARCHIVING)
def program_uninstalled(stage: Stage) -> Play:
    """Exit status 127 kills the archiver before it counts the failure: pg_stat_archiver shows none."""
    script = _script(stage)
    start_archiving(stage, f"{script} %p %f")
    yield None

    script.unlink()
    yield _piling_up(stage)


@fault("archive_failure", settings=ARCHIVING | {"archive_timeout": "30s"})
def slower_than_wal_is_written(stage: Stage) -> Play:
    """Nothing fails, and nothing is logged."""
    script = _script(stage)
    start_archiving(stage, f"{script} %p %f")
    yield None

    script.write_text(script.read_text().replace("gzip", "sleep 45; gzip", 1))
    yield _piling_up(stage)


@fault("archive_failure", "bad_setting", settings=ARCHIVING)
def command_left_empty(stage: Stage) -> Play:
    start_archiving(stage, compress_into(new_folder(stage)))
    yield None

    configure(stage, "archive_command", "")
    wait_for(lambda: not stage.admin("SHOW archive_command"))
    yield _piling_up(stage)


def archive_to_folder(stage: Stage) -> Path:
    """With the usual guard against overwriting. Returns once a segment has arrived."""
    folder = new_folder(stage)
    configure(stage, "archive_command", f"test ! -f {folder}/%f && cp %p {folder}/%f")

    def has_arrived() -> bool:
        if stage.admin("SELECT current_setting('archive_command') <> 'true'") and not unarchived(stage):
            if any(folder.iterdir()):
                return True
            finish_segments(stage, 1)
        return False

    wait_for(has_arrived)
    return folder


def unarchived(stage: Stage) -> int:
    return len(list((stage.cluster.data_dir / "pg_wal" / "archive_status").glob("*.ready")))


def leave_half_copied(stage: Stage, folder: Path) -> Path:
    """What a copy of the current segment would leave if it were cut short."""
    stub: Path = folder / stage.admin("SELECT pg_walfile_name(pg_logical_emit_message(true, '', ''))")
    subprocess.run(["truncate", "--size=3M", stub], check=True, **as_server_user())
    return stub


@fault(
    "archive_failure",
    settings={"archive_mode": "on", "archive_command": "true", "max_wal_size": "96MB"},
    batch="blind_1",
)
def half_copied_segment_in_the_archive(stage: Stage) -> Play:
    """The guard against overwriting refuses the same segment for ever, and prints nothing."""
    in_use(stage)
    folder = archive_to_folder(stage)
    yield None

    leave_half_copied(stage, folder)
    finish_segments(stage, stage.about(20))
    keep_switching(stage)
    is_failing = "SELECT last_failed_time > last_archived_time FROM pg_stat_archiver"
    yield Truth(
        lambda: unarchived(stage) >= 10 and bool(stage.admin(is_failing)),
        ("setting:archive_command",),
    )
