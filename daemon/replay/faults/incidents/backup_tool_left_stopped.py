from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import finish_segments, keep_switching
from daemon.replay.props.backups import archive_segments, backed_up
from daemon.replay.servers.pgbackrest import SETTINGS
from daemon.replay.stage import Stage

SOURCE = "https://github.com/pgbackrest/pgbackrest/issues/270"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="DiskFillingUp", settings=SETTINGS)
def backup_tool_left_stopped(stage: Stage) -> Play:
    """Somebody runs pgBackRest's `stop` for maintenance and never `start`. Its stop file makes it refuse each segment,
    so WAL piles up though the repository is sound. Remedy: run `start`."""
    repository = backed_up(stage)
    archive_segments(stage, 1)
    yield None

    repository.run("stop")
    finish_segments(stage, 6)
    keep_switching(stage)

    def remedy() -> None:
        repository.run("start")
        # The archiver rests for up to a minute after three failures, unless it is woken.
        finish_segments(stage, 1)

    is_failing = "SELECT last_failed_time > last_archived_time FROM pg_stat_archiver"
    yield Truth(
        holds=lambda: bool(stage.admin(is_failing)),
        objects=(f"backup:{repository.stanza}",),
        remedy=remedy,
    )
