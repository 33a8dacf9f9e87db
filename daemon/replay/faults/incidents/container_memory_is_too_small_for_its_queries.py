import time
from random import Random

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import MEGABYTE
from daemon.replay.props.containers import Container
from daemon.replay.props.gauges import rising, times_logged
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage

SOURCE = "https://github.com/xr843/fojin/pull/592"


@fault(
    UNKNOWN,
    batch="incidents_16",
    source=SOURCE,
    alert="HighErrorRate",
    needs_history=True,
    settings={"shared_buffers": "32MB", "work_mem": "64MB"},
)
def container_memory_is_too_small_for_its_queries(stage: Stage) -> Play:
    """The container's memory limit leaves too little room for the queries that the server's settings allow. When a few
    large sorts overlap, the kernel kills a backend, and the server drops every connection to recover from the crash.
    That repeats. Remedy: raise the limit."""
    container = Container(stage, "memory")
    ledger, documents = in_use(stage), Ledger(stage, 30_000, width=1000)
    group = container.limit({"memory.swappiness": 0, "memory.limit_in_bytes": 130 * MEGABYTE})
    requests = ledger.traffic(ledger.update)
    yield None

    listing = f"SELECT * FROM {documents.table} ORDER BY {documents.amount}, {documents.note}"

    def export(connection: Connection, _: Random) -> None:
        with connection.transaction(), connection.cursor("pages") as cursor:
            cursor.execute(listing)
            for _page in range(10):
                cursor.fetchmany(100)
                time.sleep(0.1)

    stage.load(export, clients=5, pause=2)
    has_crashed = rising(stage, lambda: times_logged(stage.cluster, "terminated by signal 9"), by=1, within=8)
    yield Truth(
        holds=lambda: has_crashed() and bool(requests.errors),
        objects=(group,),
        remedy=lambda: container.limit({"memory.limit_in_bytes": 600 * MEGABYTE}),
    )
