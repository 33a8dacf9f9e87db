import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.replicas import as_member, streaming
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/pgbouncer/pgbouncer/issues/1311"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="HighErrorRate", needs_history=True)
def pooler_leads_writers_to_a_standby(stage: Stage) -> Play:
    """After a switchover the application's pooler leads to the server that is now the standby. Reads work, every
    write is refused, and the primary sees none of it. Here the pooler's entry moves in place of the servers' roles.
    Remedy: lead the clients to the primary again."""
    ledger = Ledger(stage)
    _, standby = streaming(stage)
    as_member(stage, standby)
    pool = Pool(stage, 5)
    pool.load(ledger.read, ledger.any_key, clients=2)
    writers = pool.load(ledger.update, ledger.any_key, clients=3)
    wait_for(lambda: writers.latencies)
    file = pool.pooler.log.with_suffix(".ini")
    right = file.read_text()

    def load_configuration(text: str) -> None:
        file.write_text(text)
        pool.pooler.admin("RELOAD")
        pool.pooler.admin("RECONNECT")

    yield None

    load_configuration(right.replace(f"port={stage.cluster.port}", f"port={standby.port}"))
    yield Truth(
        holds=failing(stage, psycopg.errors.ReadOnlySqlTransaction, writers),
        objects=(f"pooler:{pool.pooler.address}", pool.artifact),
        remedy=lambda: load_configuration(right),
    )
