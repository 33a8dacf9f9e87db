"""PgBouncer turns clients away, and the server's log has nothing."""

from random import Random

import psycopg

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage


@fault("pooler_errors")
def new_release_sends_a_setting_at_login(stage: Stage) -> Play:
    ledger, pool = Ledger(stage), Pool(stage, 5)
    pool.load(ledger.read, ledger.any_key, clients=2)
    yield None

    def log_in(_: Connection, __: Random) -> None:
        pool.pooler.connect(stage.database, options="-c statement_timeout=5s").close()

    logins = stage.load(log_in, clients=1, pause=0.1)
    yield Truth(failing(stage, psycopg.OperationalError, logins), (f"pooler:{pool.pooler.address}",))
