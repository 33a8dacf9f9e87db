import shutil

from daemon.replay.fault import UNKNOWN, Play, fault
from daemon.replay.props.backups import archive_segments, backed_up, refusing_segments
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
    yield refusing_segments(stage, repository, "stanza-create")
