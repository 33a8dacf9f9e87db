from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/pgbouncer/pgbouncer/pull/1565"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="HighLatency")
def cutover_script_never_resumes_the_pooler(stage: Stage) -> Play:
    """A cutover pauses a database in the pooler, and the command to resume never takes effect. Clients stay connected
    and queue until they time out, while the server is healthy and has nothing to do. Remedy: RESUME."""
    ledger, pool = Ledger(stage), Pool(stage, 10)
    reads = pool.load(ledger.read, ledger.any_key, clients=5)
    pool.load(ledger.update, ledger.any_key, clients=3)
    ledger.traffic(ledger.insert, clients=1, pause=0.5)
    wait_for(lambda: len(reads.latencies) > 20)
    yield None

    pool.pooler.admin(f"PAUSE {stage.database}")
    yield Truth(
        holds=pool.waits(2),
        objects=(pool.artifact,),
        remedy=lambda: pool.pooler.admin(f"RESUME {stage.database}"),
    )
