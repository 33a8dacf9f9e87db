import time
from random import Random
from threading import Event

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import in_use
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/adcontextprotocol/adcp/pull/2070"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="HighErrorRate", needs_history=True)
def pooler_closes_the_connections_of_resting_jobs(stage: Stage) -> Play:
    """Background jobs keep their connections between runs. When work gets scarce they rest for longer than PgBouncer's
    client_idle_timeout, so each run begins on a connection that the pooler has closed. Remedy: have the jobs give up
    their connections after each run."""
    ledger, pool = in_use(stage), Pool(stage, 5, client_idle_timeout=2)
    is_quiet, lets_go = Event(), Event()

    def job(connection: Connection, chance: Random) -> None:
        connection.execute(ledger.update, ledger.any_key(chance))
        if lets_go.is_set():
            connection.close()
        time.sleep(chance.uniform(3, 4) if is_quiet.is_set() else 0.3)

    jobs = pool.load(job, clients=stage.about(10))
    wait_for(lambda: len(jobs.latencies) > 20)
    yield None

    is_quiet.set()
    yield Truth(
        holds=failing(stage, psycopg.OperationalError, jobs, within=6),
        objects=(f"pooler:{pool.pooler.address}", pool.artifact),
        remedy=lets_go.set,
    )
