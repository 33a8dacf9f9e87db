import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.replicas import as_member, streaming
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/hiero-ledger/hiero-mirror-node/issues/11928"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="HighErrorRate", needs_history=True)
def cleanup_on_the_primary_cancels_replica_reports(stage: Stage) -> Play:
    """Reports run on a standby that does not tell the primary which row versions they need. Once their table is updated
    all the time, the primary prunes those versions, and replay cancels the reports that are in its way. The standby's
    short delay stands in for the usual 30 s. Remedy: turn on hot_standby_feedback."""
    ledger = Ledger(stage, 3000)
    ledger.traffic(ledger.insert, clients=1, pause=0.5)
    _, standby = streaming(stage, max_standby_streaming_delay="100ms")
    stage.watched = standby
    as_member(stage, stage.cluster)
    ranking = f"""
        SELECT a.{ledger.key}, count(*) FROM {ledger.table} a
        JOIN {ledger.table} b ON b.{ledger.amount} > a.{ledger.amount} GROUP BY 1 ORDER BY 2 LIMIT 10"""
    reports = stage.load(ranking, clients=1, pause=0.4, on=standby)
    wait_for(lambda: reports.latencies)
    yield None

    stage.load(f"{ledger.update} %% 50", ledger.any_key, clients=1)
    yield Truth(
        holds=failing(stage, psycopg.errors.SerializationFailure, reports, times=2, within=6),
        objects=("setting:hot_standby_feedback", "setting:max_standby_streaming_delay"),
        remedy=lambda: configure(stage, "hot_standby_feedback", "on", on=standby),
    )
