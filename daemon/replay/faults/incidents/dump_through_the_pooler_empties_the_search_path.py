import re
import time

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.pools import Pool
from daemon.replay.servers.cluster import APPLICATION_ROLE
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/pgbouncer/pgbouncer/issues/452"


@fault(UNKNOWN, batch="incidents_16", source=SOURCE, alert="HighErrorRate", needs_history=True)
def dump_through_the_pooler_empties_the_search_path(stage: Stage) -> Play:
    """Somebody runs pg_dump against the port of a transaction pool. It clears search_path for its session, and that
    backend goes on serving the application, whose unqualified names no longer resolve. Remedy: have the pooler replace
    its backends, and dump from the server's own port."""
    stage.admin(f"ALTER DATABASE {stage.database} SET search_path = {stage.schema}")
    ledger, pool = Ledger(stage), Pool(stage, 4, min_pool_size=4, server_round_robin=1)
    requests = pool.load(ledger.read.replace(f"FROM {stage.schema}.", "FROM "), ledger.any_key, clients=4)
    wait_for(lambda: len(requests.latencies) > 20)
    yield None

    def dump() -> set[str]:
        """Returns the spoiled backends. The one that runs the dump's transaction is closed, so it may leave none."""
        dsn = pool.pooler.dsn(stage.database, APPLICATION_ROLE)
        stage.spawn(str(stage.cluster.bin_dir / "pg_dump"), "--data-only", f"--table={ledger.table}", dsn).wait()
        time.sleep(1)
        log = "".join(file.read_text() for file in (stage.cluster.data_dir / "log").glob("*.log"))
        failed = set(re.findall(r"\[(\d+)\] ERROR:  relation .+ does not exist", log))
        return failed & {str(server["remote_pid"]) for server in pool.pooler.admin("SHOW SERVERS")}

    spoiled = wait_for(dump)
    yield Truth(
        holds=failing(stage, psycopg.errors.UndefinedTable, requests),
        objects=(pool.artifact, *(f"session:{pid}" for pid in sorted(spoiled))),
        remedy=lambda: pool.pooler.admin("RECONNECT"),
    )
