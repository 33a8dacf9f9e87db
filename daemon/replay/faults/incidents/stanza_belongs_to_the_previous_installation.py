from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import finish_segments, keep_switching
from daemon.replay.props.backups import backed_up
from daemon.replay.servers.cluster import Cluster
from daemon.replay.servers.pgbackrest import SETTINGS, Repository
from daemon.replay.stage import Stage

SOURCE = "https://github.com/pgbackrest/pgbackrest/issues/1391"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="DiskFillingUp", needs_history=True, settings=SETTINGS)
def stanza_belongs_to_the_previous_installation(stage: Stage) -> Play:
    """The server was installed afresh, and is given the repository of its predecessor. The stanza there records another
    system identifier, so pgBackRest refuses every segment, and pg_wal grows. Remedy: run stanza-upgrade."""
    repository = backed_up(stage)
    with Cluster(stage.cluster.bin_dir, SETTINGS) as predecessor:
        former = Repository(predecessor, repository.stanza, "repo1-bundle=y")
        former.run("backup")
        predecessor.stop()
        kept = former.folder.rename(stage.cluster.folder / stage.names.plain())
    yield None

    repository.folder.rename(stage.cluster.folder / stage.names.plain())
    kept.rename(repository.folder)
    finish_segments(stage, 6)
    keep_switching(stage)
    refused = "SELECT last_failed_time > last_archived_time FROM pg_stat_archiver"
    yield Truth(
        holds=lambda: bool(stage.admin(refused)),
        objects=(f"backup:{repository.stanza}", "setting:archive_command"),
        remedy=lambda: repository.run("stanza-upgrade"),
    )
