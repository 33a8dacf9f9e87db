import subprocess
from pathlib import Path

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.containers import mount_privately
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.stage import Stage

SOURCE = "https://github.com/goharbor/harbor/issues/15034"
SHM = Path("/dev/shm")
PARALLEL = {"work_mem": "32MB", "min_parallel_table_scan_size": "1MB", "parallel_setup_cost": "100"}


@fault(UNKNOWN, batch="incidents_14", source=SOURCE, alert="HighErrorRate", settings=PARALLEL)
def parallel_join_overflows_the_containers_shm(stage: Stage) -> Play:
    """The container has a small /dev/shm. A new report runs as a parallel hash join, whose shared table does not fit
    there, so it fails for lack of space though the data volume has plenty. Remedy: enlarge /dev/shm."""
    mount_privately(stage, SHM, "size=8m")
    in_use(stage)
    left, right = Ledger(stage, 150_000), Ledger(stage, 150_000)
    yield None

    report = f"""
        SELECT sum(a.{left.amount}), max(b.{right.note}), max(a.{left.note})
        FROM {left.table} a JOIN {right.table} b ON a.{left.note} = b.{right.note}"""
    reports = stage.load(report, clients=2, pause=0.5)

    def enlarge() -> None:
        pid = (stage.cluster.data_dir / "postmaster.pid").read_text().split()[0]
        subprocess.run(["nsenter", "--mount", f"--target={pid}", "mount", "-o", "remount,size=256m", SHM], check=True)

    yield Truth(
        holds=failing(stage, psycopg.errors.DiskFull, reports, times=2, within=4),
        objects=(f"mount:{SHM}",),
        remedy=enlarge,
    )
