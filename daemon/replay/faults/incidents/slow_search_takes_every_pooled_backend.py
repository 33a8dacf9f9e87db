from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/pgbouncer/pgbouncer/issues/357"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="HighLatency")
def slow_search_takes_every_pooled_backend(stage: Stage) -> Play:
    """Two services share a small transaction pool. One begins to send a slow statement from more clients than the pool
    has backends, so the other's quick lookups queue in the pooler, though no lock is waited for. Remedy: stop the
    slow statements, and give that service a pool of its own."""
    ledger, pool = Ledger(stage, 5000), Pool(stage, 3)
    lookups = pool.load(ledger.read, ledger.any_key, clients=4)
    pool.load(ledger.insert, ledger.any_key, clients=1)
    wait_for(lambda: len(lookups.latencies) > 20)
    yield None

    search = f"""
        SELECT count(*) FROM {ledger.table} a JOIN {ledger.table} b
            ON strpos(a.{ledger.note}, left(b.{ledger.note}, 5)) > 0
        WHERE a.{ledger.key} <= 1500 AND b.{ledger.key} <> %s"""
    searches = pool.load(search, ledger.any_key, clients=8)
    yield Truth(
        holds=lambda: lookups.latency() > 0.5,
        objects=(stage.query("strpos"),),
        path=(pool.artifact,),
        remedy=searches.stop,
    )
