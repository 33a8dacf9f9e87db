"""Sessions take turns at a table lock, and none holds it for long."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import waiting_for_lock
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.stage import Stage


@fault("lock_contention")
def table_locked_for_each_write(stage: Stage) -> Play:
    ledger = Ledger(stage)
    ledger.traffic(ledger.read)
    yield None

    lock = f"LOCK TABLE {ledger.table} IN SHARE ROW EXCLUSIVE MODE"
    script = f"\\set key random(1, {ledger.rows})\nBEGIN;\n{lock};\n{ledger.update % ':key'};\n\\sleep 20 ms\nCOMMIT"
    stage.pgbench(script, "--client=12")
    yield Truth(lambda: waiting_for_lock(stage, "wait_event = 'relation'") >= 8, ledger.ids, harms=(KILLING,))
