import shutil

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import finish_segments, keep_switching
from daemon.replay.props.backups import archive_segments, backed_up
from daemon.replay.servers.pgbackrest import SETTINGS
from daemon.replay.stage import Stage

SOURCE = "https://github.com/pgbackrest/pgbackrest/issues/2447"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="DiskFillingUp", settings=SETTINGS)
def repository_comes_back_without_its_stanza(stage: Stage) -> Play:
    """The backup repository is deleted, and an empty folder takes its place. No backup is left, and with no stanza
    there every push fails, so WAL piles up. Remedy: create the stanza again, then take a full backup."""
    repository = backed_up(stage)
    archive_segments(stage, 1)
    yield None

    for folder in list(repository.folder.iterdir()):
        shutil.rmtree(folder)
    finish_segments(stage, 6)
    keep_switching(stage)

    def remedy() -> None:
        repository.run("stanza-create")
        # The archiver rests for up to a minute after three failures, unless it is woken.
        finish_segments(stage, 1)

    is_failing = "SELECT last_failed_time > last_archived_time FROM pg_stat_archiver"
    yield Truth(
        holds=lambda: bool(stage.admin(is_failing)),
        objects=(f"backup:{repository.stanza}",),
        remedy=remedy,
    )
