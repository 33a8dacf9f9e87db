"""A throwaway server that pgBackRest backs up."""

from daemon.replay.fault import Truth
from daemon.replay.props.administration import finish_segments, keep_switching
from daemon.replay.props.ledger import in_use
from daemon.replay.servers.pgbackrest import Repository, pgbackrest_program
from daemon.replay.stage import DidNotHold, Stage, wait_for


def backed_up(stage: Stage, **keys: object) -> Repository:
    """With one full backup. `keys` are further ones of pgmedic's [[targets.backups]]."""
    if pgbackrest_program() is None:
        raise DidNotHold("This fault needs pgBackRest, which is not installed.")
    repository = Repository(stage.cluster, stage.names.plain(), "repo1-bundle=y")
    repository.run("backup")
    stage.target_keys["backups"] = {
        "tool": "pgbackrest",
        "name": repository.stanza,
        "command": repository.command,
        **keys,
    }
    in_use(stage)
    return repository


def archive_segments(stage: Stage, count: int) -> None:
    finish_segments(stage, count)
    wait_for(lambda: not any((stage.cluster.data_dir / "pg_wal" / "archive_status").glob("*.ready")))


def refusing_segments(stage: Stage, repository: Repository, command: str) -> Truth:
    """For a repository that takes no more WAL until pgBackRest is given that command."""
    finish_segments(stage, 6)
    keep_switching(stage)

    def remedy() -> None:
        repository.run(command)
        # The archiver rests for up to a minute after three failures, unless it is woken.
        finish_segments(stage, 1)

    is_failing = "SELECT last_failed_time > last_archived_time FROM pg_stat_archiver"
    return Truth(holds=lambda: bool(stage.admin(is_failing)), objects=(f"backup:{repository.stanza}",), remedy=remedy)
