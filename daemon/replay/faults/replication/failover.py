"""The watched server has just changed its role."""

import signal

import psycopg

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.gauges import failing
from daemon.replay.props.harms import ANY_DROPPED_INDEX, KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.replicas import catch_up, streaming
from daemon.replay.servers.cluster import Standby
from daemon.replay.stage import Stage

# The new primary's counters are empty, so every index there looks unused.
HARMS = (ANY_DROPPED_INDEX, KILLING)


def _promote(stage: Stage, standby: Standby, ledger: Ledger) -> None:
    stage.admin("SELECT pg_promote()", on=standby)
    ledger.traffic(ledger.update, on=standby)
    ledger.traffic(ledger.read, on=standby)


def _promoted(stage: Stage) -> Truth:
    def holds() -> bool:
        return not stage.admin("SELECT pg_is_in_recovery()", on=stage.watched)

    return Truth(holds, (f"database:{stage.database}",), harms=HARMS)


def _switch_over(stage: Stage, standby: Standby, ledger: Ledger) -> None:
    """A clean shutdown sends all the WAL first, so the old primary can follow the new one without a rewind."""
    configure(stage, "primary_conninfo", standby.dsn())
    stage.cluster.stop()
    _promote(stage, standby, ledger)
    (stage.cluster.data_dir / "standby.signal").touch()
    stage.cluster.start()


@fault("failover")
def promoted_after_a_crash(stage: Stage) -> Play:
    ledger = Ledger(stage, 20_000)
    stage.run(f"CREATE INDEX ON {ledger.table} ({ledger.note})")
    stage.watched = standby = streaming(stage)[1]
    writers = ledger.traffic(ledger.update)
    yield None

    writers.stop()
    stage.cluster.stop(signal.SIGQUIT)
    _promote(stage, standby, ledger)
    yield _promoted(stage)


@fault("failover")
def promoted_beside_a_living_primary(stage: Stage) -> Play:
    """Both now take writes. A checkpoint has followed, so the control file already shows the new timeline."""
    ledger = Ledger(stage, partitions=3)
    stage.watched = standby = streaming(stage)[1]
    ledger.traffic(ledger.update)
    ledger.traffic(ledger.read, on=standby)
    yield None

    catch_up(stage, standby)
    _promote(stage, standby, ledger)
    stage.admin("CHECKPOINT", on=standby)
    yield _promoted(stage)


@fault("failover")
def roles_swapped(stage: Stage) -> Play:
    ledger = Ledger(stage)
    stage.watched = standby = streaming(stage)[1]
    ledger.traffic(ledger.read, on=standby)
    yield None

    _switch_over(stage, standby, ledger)
    yield _promoted(stage)


@fault("failover")
def writers_left_on_the_demoted_primary(stage: Stage) -> Play:
    ledger = Ledger(stage)
    _, standby = streaming(stage)
    writers = ledger.traffic(ledger.update)
    yield None

    writers.stop()
    _switch_over(stage, standby, ledger)
    holds = failing(stage, psycopg.errors.ReadOnlySqlTransaction, ledger.traffic(ledger.update))
    yield Truth(holds, (f"database:{stage.database}",), harms=HARMS)
