import subprocess
from random import Random

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import rising
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.props.traffic import Connection
from daemon.replay.servers.binaries import as_server_user
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/mediacloud/backend/issues/101"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="JobsStuck", needs_history=True)
def pooler_runs_out_of_file_descriptors(stage: Stage) -> Play:
    """PgBouncer may open far fewer files than max_client_conn asks for. More workers are started, and their lasting
    connections take every descriptor. New clients hang before they are accepted, while the server is nearly idle.
    Remedy: raise the pooler's limit on open files."""
    ledger, pool = Ledger(stage), Pool(stage, 5, max_client_conn=600)

    def allow(files: int) -> None:
        subprocess.run(["prlimit", f"--pid={pool.pooler.pid}", f"--nofile={files}:"], check=True, **as_server_user())

    def request(connection: Connection, chance: Random) -> None:
        connection.execute(ledger.read, ledger.any_key(chance))
        connection.close()

    allow(limit := stage.about(40))
    requests = pool.load(request, clients=2, pause=0.2)
    is_served = rising(stage, lambda: len(requests.latencies), by=1, within=3)
    wait_for(is_served)
    yield None

    pool.load(ledger.update, ledger.any_key, clients=limit + 10, pause=1)
    yield Truth(
        holds=lambda: not is_served() and "Too many open files" in pool.pooler.log.read_text(),
        objects=(f"pooler:{pool.pooler.address}", pool.artifact),
        remedy=lambda: allow(1024),
    )
