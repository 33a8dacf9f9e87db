from random import Random

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/autobase-tech/autobase/issues/89"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="HighLatency")
def resting_workers_own_a_session_pool(stage: Stage) -> Play:
    """The pool is in session mode, where a client keeps its backend until it disconnects. A service starts as many
    long-lived workers as the pool has backends. They do almost nothing, and every short request queues behind them.
    Remedy: close the workers' connections, and in the long run pool by transaction."""
    size, name = stage.about(6), stage.names.plain()
    ledger, pool = Ledger(stage), Pool(stage, size, pool_mode="session")

    def request(connection: Connection, chance: Random) -> None:
        connection.execute(ledger.read, ledger.any_key(chance))
        connection.close()

    requests = pool.load(request, clients=3, pause=0.2)
    wait_for(lambda: requests.latencies)
    yield None

    workers = [pool.session(f"SELECT max({ledger.key}) FROM {ledger.table}", application=name) for _ in range(size)]

    def remedy() -> None:
        for worker in workers:
            worker.close()

    yield Truth(holds=pool.waits(2), objects=(f"client:{name}", pool.artifact), remedy=remedy)
