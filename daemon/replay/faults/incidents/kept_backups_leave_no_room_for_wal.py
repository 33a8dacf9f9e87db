import shutil
import subprocess

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import finish_segments, mount_volume, new_folder
from daemon.replay.props.backups import archive_segments, backed_up
from daemon.replay.props.ledger import Ledger
from daemon.replay.servers.cluster import SUPERUSER
from daemon.replay.servers.pgbackrest import SETTINGS
from daemon.replay.stage import Stage

SOURCE = "https://github.com/CrunchyData/postgres-operator/issues/2111"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="DiskFillingUp", settings=SETTINGS)
def kept_backups_leave_no_room_for_wal(stage: Stage) -> Play:
    """Retention keeps more full backups than the repository's volume has room for. Once that is full no WAL can be
    archived, so it piles up on the primary too. Remedy: expire the old backups, and keep fewer."""
    repository, aside = backed_up(stage), new_folder(stage)
    archive_segments(stage, 1)
    subprocess.run(["cp", "-a", f"{repository.folder}/.", aside], check=True)
    volume = mount_volume(stage, 64, repository.folder)
    subprocess.run(["cp", "-a", f"{aside}/.", volume], check=True)
    shutil.rmtree(aside)
    for _ in range(2):
        repository.run("backup", "--type=full")
    # Stands in for weeks of backups: only a megabyte is left.
    size = shutil.disk_usage(volume).used + 2**20
    subprocess.run(["mount", "-o", f"remount,size={size}", volume], check=True)
    yield None

    Ledger(stage, 60_000)
    finish_segments(stage, 12)
    stage.load("SELECT pg_switch_wal()", clients=1, pause=10, role=SUPERUSER)

    def expire() -> None:
        repository.run("expire", "--repo1-retention-full=1")
        finish_segments(stage, 1)  # Wakes the archiver.

    yield Truth(
        holds=lambda: bool(stage.admin("SELECT last_failed_time > last_archived_time FROM pg_stat_archiver")),
        objects=(f"backup:{repository.stanza}", f"mount:{volume}"),
        path=("setting:archive_command",),
        remedy=expire,
    )
