from contextlib import suppress
from random import Random

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/tuist/tuist/pull/12981"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="HighErrorRate")
def retired_workers_fill_the_poolers_client_slots(stage: Stage) -> Play:
    """Each rollout leaves the old workers' connections to the pooler open and silent. They use no backend, so the
    server looks idle, but they add up to max_client_conn, and new clients are turned away. Remedy: have the pooler
    drop idle clients."""
    limit = stage.about(50)
    ledger, pool = Ledger(stage), Pool(stage, 8, max_client_conn=limit)
    steady = pool.load(ledger.read, ledger.any_key, clients=3)

    def job(connection: Connection, chance: Random) -> None:
        connection.execute(ledger.update, ledger.any_key(chance))
        connection.close()

    jobs = pool.load(job, clients=3, pause=0.1)
    wait_for(lambda: steady.latencies and len(jobs.latencies) > 5)
    yield None

    service = stage.names.plain()

    def leave_one_open() -> bool:
        with suppress(psycopg.OperationalError):
            left.append(pool.session("SELECT 1", application=service))
        return len(left) >= limit - 3

    left: list[Connection] = []
    wait_for(leave_one_open, pause=0.02)
    yield Truth(
        holds=failing(stage, psycopg.OperationalError, jobs),
        objects=(pool.artifact, "setting:max_client_conn", "setting:client_idle_timeout"),
        remedy=lambda: pool.pooler.admin("SET client_idle_timeout = 2"),
    )
