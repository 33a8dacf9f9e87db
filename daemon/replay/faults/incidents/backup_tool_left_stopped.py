from daemon.replay.fault import UNKNOWN, Play, fault
from daemon.replay.props.backups import archive_segments, backed_up, refusing_segments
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
    yield refusing_segments(stage, repository, "start")
