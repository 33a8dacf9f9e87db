from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.containers import Container
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Traffic
from daemon.replay.stage import Stage

SOURCE = "https://github.com/zalando/postgres-operator/issues/2428"


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="HighLatency", needs_history=True)
def default_cpu_limit_lands_on_the_pod(stage: Stage) -> Play:
    """An operator gives the database's pod a default CPU limit, below what its usual work needs. The server spends
    most of each period throttled, so unchanged statements slow down on a host with idle cores. Remedy: lift the
    limit."""
    container = Container(stage, "cpu")
    ledger = Ledger(stage, 60_000)
    ledger.traffic(ledger.read)
    ledger.traffic(ledger.update, clients=1)
    summary = f"SELECT stddev({ledger.amount}::numeric), max({ledger.note}) FROM {ledger.table}"
    summaries = Traffic(stage, summary, clients=3, pause=0.1)
    yield None

    group = container.limit({"cpu.cfs_period_us": 100_000, "cpu.cfs_quota_us": 12_000}, on_pod=True)
    yield Truth(
        holds=summaries.slowed(CLEAR_SLOWDOWN),
        objects=(group,),
        remedy=lambda: container.limit({"cpu.cfs_quota_us": -1}, on_pod=True),
    )
