"""A client keeps running CHECKPOINT."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import rising, times_logged
from daemon.replay.props.harms import changing
from daemon.replay.props.ledger import in_use
from daemon.replay.stage import Stage


@fault("manual_checkpoints", settings={"log_checkpoints": "on"})
def job_checkpoints_after_each_batch(stage: Stage) -> Play:
    in_use(stage)
    role = stage.role("SUPERUSER")
    yield None

    stage.load("CHECKPOINT", clients=1, pause=0.4, role=role)
    holds = rising(stage, lambda: times_logged(stage.cluster, "checkpoint starting: immediate"), by=3, within=4)
    yield Truth(holds, (stage.query("CHECKPOINT"),), harms=(changing("max_wal_size"),))
