import time
from random import Random

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.containers import Container
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import in_use
from daemon.replay.props.traffic import Connection
from daemon.replay.stage import Stage

SOURCE = "https://github.com/mattermost/docker/pull/181"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="HighErrorRate", needs_history=True)
def container_has_fewer_pids_than_clients(stage: Stage) -> Play:
    """The container may have far fewer processes than max_connections allows. When traffic grows, the server cannot
    fork for the clients beyond that, and they are turned away. Remedy: lift the limit on processes."""
    container = Container(stage, "pids")
    group = container.limit({"pids.max": (limit := stage.about(26))})
    ledger = in_use(stage)
    yield None

    def request(connection: Connection, chance: Random) -> None:
        connection.execute(ledger.read, ledger.any_key(chance))
        time.sleep(chance.uniform(1, 3))
        connection.close()

    requests = stage.load(request, clients=limit - 4)
    yield Truth(
        holds=failing(stage, psycopg.OperationalError, requests),
        objects=(group,),
        remedy=lambda: container.limit({"pids.max": "max"}),
    )
