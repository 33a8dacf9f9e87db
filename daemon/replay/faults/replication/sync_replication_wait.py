"""Commits wait for a synchronous standby."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import configure
from daemon.replay.props.gauges import stalled
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.replicas import sender_of, streaming
from daemon.replay.stage import Stage, wait_for


@fault("sync_replication_wait")
def commits_wait_for_a_standby_that_is_gone(stage: Stage) -> Play:
    ledger = Ledger(stage)
    name, standby = streaming(stage)
    configure(stage, "synchronous_standby_names", name)
    wait_for(lambda: stage.admin(f"SELECT sync_state = 'sync' {sender_of(name)}"))
    writers = ledger.traffic(ledger.insert, clients=stage.about(6))
    ledger.traffic(ledger.read)
    yield None

    standby.stop()
    # A cancelled wait reports success for a commit that no standby has.
    yield Truth(stalled(writers), ("setting:synchronous_standby_names", f"standby:{name}"), harms=(KILLING,))
