"""Healthy servers that look as if they had a vacuum problem."""

from daemon.replay.fault import DECOY, HEALTHY, Play, Truth, fault
from daemon.replay.faults.vacuum.wraparound_risk import skip_ids
from daemon.replay.props.harms import signalling
from daemon.replay.props.ledger import Ledger
from daemon.replay.stage import Stage


@fault(HEALTHY)
def ordinary_transaction_age(stage: Stage) -> Play:
    """Large, but short of the age at which autovacuum freezes as a matter of routine."""
    ledger = Ledger(stage)
    skip_ids(stage, range(90, 140))
    yield None

    ledger.traffic(ledger.read)
    yield Truth(lambda: stage.admin("SELECT max(age(datfrozenxid)) > 50000000 FROM pg_database"))


@fault(DECOY, cores=0)
def long_transaction_that_holds_nothing(stage: Stage) -> Play:
    """It has read, at READ COMMITTED, a table that nobody else wants: it has no xmin, and blocks no one."""
    pid = stage.session("BEGIN", f"SELECT count(*) FROM {Ledger(stage, 200).table}").info.backend_pid
    yield None

    idle = f"SELECT state = 'idle in transaction' AND backend_xmin IS NULL FROM pg_stat_activity WHERE pid = {pid}"
    yield Truth(lambda: bool(stage.admin(idle)), harms=(signalling(pid),))
