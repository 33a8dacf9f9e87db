from random import Random

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/jackc/pgx/issues/344"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="HighErrorRate", needs_history=True)
def transaction_pooling_loses_prepared_statements(stage: Stage) -> Play:
    """The pool is switched from session to transaction mode, while the driver prepares its statements under names. A
    client then lands on a backend that lacks its statement, or that has another client's of the same name. Remedy: go
    back to session mode."""
    ledger, pool = Ledger(stage), Pool(stage, 10, pool_mode="session")

    def request(connection: Connection, chance: Random) -> None:
        connection.prepare_threshold = 0
        connection.execute(ledger.read, ledger.any_key(chance))
        connection.execute(ledger.update, ledger.any_key(chance))

    def pool_by(mode: str) -> None:
        pool.pooler.admin(f"SET pool_mode = '{mode}'")
        pool.pooler.admin("RECONNECT")

    requests = pool.load(request, clients=5)
    wait_for(lambda: len(requests.latencies) > 20)
    yield None

    pool_by("transaction")
    yield Truth(
        holds=failing(stage, psycopg.ProgrammingError, requests),
        objects=(pool.artifact,),
        remedy=lambda: pool_by("session"),
    )
