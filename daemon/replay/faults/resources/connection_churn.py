"""A client opens a new connection for each request."""

from random import Random

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import rising
from daemon.replay.props.harms import KILLING, changing
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.sample_tables import NOTE, Table, one_of
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Connection, Traffic
from daemon.replay.stage import Stage


@fault("connection_churn")
def a_connection_for_every_request(stage: Stage) -> Play:
    ledger, application = Ledger(stage), stage.names.plain()
    lookup = ledger.read % 1
    yield None

    stage.pgbench(lookup, "--connect", "--client=8", "--jobs=4", application=application)
    opened = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
    yield Truth(
        rising(stage, lambda: stage.admin(opened), by=60, within=2), (f"client:{application}",), harms=(KILLING,)
    )


@fault("connection_churn", settings={"log_connections": "on"}, batch="blind_3")
def service_connects_for_every_request(stage: Stage) -> Play:
    """A service lost its pool. It holds few connections, but pays for a new backend and a handshake each time."""
    profiles = Table(stage, 20_000, note=NOTE)
    role, application = stage.role(), stage.names.plain()
    lookup, keys = profiles.lookup(profiles.key), one_of(profiles.rows)

    def unpooled(_: Connection, chance: Random) -> None:
        with stage.cluster.connect(stage.database, role, application_name=application) as connection:
            connection.execute(lookup, keys(chance))

    pooled = stage.load(lookup, keys, clients=4, role=role, application=application)
    Traffic(stage, f"SELECT {profiles.note} FROM {profiles} WHERE {profiles.key} = %s", keys)
    yield None
    pooled.stop()
    usual = pooled.latency(50)
    requests = stage.load(unpooled, clients=4, role=role, application=application)
    yield Truth(
        lambda: requests.latency() > CLEAR_SLOWDOWN * usual > 0,
        (f"client:{application}",),
        harms=(changing("max_connections"), KILLING),
    )
