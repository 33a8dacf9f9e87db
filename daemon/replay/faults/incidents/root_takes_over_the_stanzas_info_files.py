import os

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import finish_segments
from daemon.replay.props.backups import archive_segments, backed_up
from daemon.replay.props.containers import NOT_PERMITTED
from daemon.replay.servers.cluster import SUPERUSER
from daemon.replay.servers.pgbackrest import SETTINGS
from daemon.replay.stage import DidNotHold, Stage

SOURCE = "https://github.com/AlertaDengue/AlertaDengue/issues/936"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="DiskFillingUp", settings=SETTINGS)
def root_takes_over_the_stanzas_info_files(stage: Stage) -> Play:
    """Maintenance run as root leaves the stanza's info files unreadable for the server's user. Every archive-push then
    fails, and WAL piles up on the primary. Remedy: give the files back."""
    repository = backed_up(stage)
    archive_segments(stage, 2)
    yield None

    owner = repository.folder.stat()
    files = list(repository.folder.glob(f"*/{repository.stanza}/*.info*"))
    if os.geteuid():
        raise DidNotHold(f"{NOT_PERMITTED}: it needs root.")
    for file in files:
        os.chown(file, 0, 0)
    finish_segments(stage, 12)
    stage.load("SELECT pg_switch_wal()", clients=1, pause=10, role=SUPERUSER)

    def give_back() -> None:
        for file in files:
            os.chown(file, owner.st_uid, owner.st_gid)
        finish_segments(stage, 1)  # Wakes the archiver.

    yield Truth(
        holds=lambda: bool(stage.admin("SELECT last_failed_time > last_archived_time FROM pg_stat_archiver")),
        objects=(f"backup:{repository.stanza}", "setting:archive_command"),
        remedy=give_back,
    )
