import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.servers.cluster import APPLICATION_ROLE
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/pgbouncer/pgbouncer/issues/486"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="HighErrorRate")
def pooler_keeps_a_rotated_password(stage: Stage) -> Play:
    """The application's password is rotated on the server but not in the pooler's file. Once its old backends have
    reached their lifetime, the pooler cannot open another. Remedy: make the two passwords agree again."""
    ledger, pool = Ledger(stage), Pool(stage, 4, server_lifetime=5, query_wait_timeout=3, client_login_timeout=3)
    pool.load(ledger.read, ledger.any_key, clients=2)
    writers = pool.load(ledger.update, ledger.any_key, clients=2)
    wait_for(lambda: writers.latencies)
    yield None

    stage.admin(f"ALTER ROLE {APPLICATION_ROLE} PASSWORD '{stage.chance.getrandbits(96):x}'")
    yield Truth(
        holds=failing(stage, psycopg.OperationalError, writers, times=2, within=6),
        objects=(f"role:{APPLICATION_ROLE}", pool.artifact, f"pooler:{pool.pooler.address}"),
        remedy=lambda: stage.admin(f"ALTER ROLE {APPLICATION_ROLE} PASSWORD '{stage.cluster.password}'"),
    )
