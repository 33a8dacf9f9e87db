"""Finished WAL segments are not reaching the archive, and pile up."""

from pathlib import Path

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import configure, finish_segments, new_folder
from daemon.replay.props.ledger import in_use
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
