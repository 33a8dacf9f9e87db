from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import as_member, is_stale, streaming
from daemon.replay.servers.cluster import Cluster
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/CrunchyData/postgres-operator/pull/2829"
SETTING = "max_connections"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="ReplicationLag")
def primary_outgrows_a_standbys_connection_limit(stage: Stage) -> Play:
    """max_connections is raised on the primary and on one standby, and the other is forgotten. It pauses recovery at
    the record of the change, and goes on receiving WAL and serving old rows. Resuming would shut it down. Remedy:
    raise the setting there too, and restart it."""
    ledger = in_use(stage)
    (_, updated), (name, forgotten) = streaming(stage), streaming(stage)
    for standby in stage.chance.sample([updated, forgotten], 2):
        as_member(stage, standby)
        ledger.traffic(ledger.read, clients=1, on=standby)
    limit = stage.about(200)

    def raise_limit(server: Cluster) -> None:
        configure(stage, SETTING, str(limit), on=server)
        server.stop()
        server.start()

    yield None

    raise_limit(updated)
    raise_limit(stage.cluster)
    wait_for(lambda: stage.admin("SELECT pg_is_wal_replay_paused()", on=forgotten))
    yield Truth(
        holds=lambda: is_stale(stage, forgotten),
        objects=(f"setting:{SETTING}", f"standby:{name}"),
        remedy=lambda: raise_limit(forgotten),
    )
