from random import Random

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/pgbouncer/pgbouncer/issues/224"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="HighErrorRate", needs_history=True)
def read_only_default_sticks_to_pooled_backends(stage: Stage) -> Play:
    """A report makes its session read-only through a pool in transaction mode. The setting stays on the backends that
    served it, and the writers that get those next are refused. Remedy: stop the report and replace the backends."""
    ledger, pool, name = Ledger(stage), Pool(stage, 4), stage.names.plain()
    pool.load(ledger.read, ledger.any_key, clients=2)
    writers = pool.load(ledger.update, ledger.any_key, clients=3)
    wait_for(lambda: writers.latencies)
    yield None

    def summarize(connection: Connection, _: Random) -> None:
        connection.execute("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY")
        connection.execute(f"SELECT sum({ledger.amount}) FROM {ledger.table}")

    report = pool.load(summarize, clients=1, pause=1, application=name)

    def remedy() -> None:
        report.stop()
        pool.pooler.admin("RECONNECT")

    yield Truth(
        holds=failing(stage, psycopg.errors.ReadOnlySqlTransaction, writers),
        objects=(f"client:{name}", pool.artifact, "setting:default_transaction_read_only"),
        remedy=remedy,
    )
