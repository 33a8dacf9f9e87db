import itertools
import shutil
import subprocess

import psycopg

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import add_tablespace, mount_volume
from daemon.replay.props.gauges import failing
from daemon.replay.props.ledger import Ledger
from daemon.replay.stage import Stage, wait_for

SOURCE = "https://github.com/longhorn/longhorn/issues/4508"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="HighErrorRate")
def small_files_use_up_a_volumes_inodes(stage: Stage) -> Play:
    """An application's small files use up the inodes of a volume, which here also has a tablespace. Most of its bytes
    are free and existing tables still grow, but a job that makes a table fails for lack of space. Remedy: delete the
    small files."""
    volume = mount_volume(stage, 128)
    subprocess.run(["mount", "-o", f"remount,nr_inodes={stage.about(2000)}", volume], check=True)
    storage = add_tablespace(stage, volume)
    ledger, scratch = Ledger(stage, storage=storage), stage.relation()
    ledger.traffic(ledger.read)
    ledger.traffic(ledger.insert, clients=1)
    (cache := volume / stage.names.plain()).mkdir()
    # A dropped table keeps its file until a checkpoint, so the job is slow enough not to use the inodes up itself.
    work = (
        f"CREATE TABLE {scratch} {storage} AS SELECT {ledger.key} FROM {ledger.table} LIMIT 100; DROP TABLE {scratch}"
    )
    job = stage.load(work, clients=1, pause=0.5)
    wait_for(lambda: job.latencies)
    yield None

    stage.admin("CHECKPOINT")
    try:
        for number in itertools.count():
            (cache / f"{number:08x}").touch()
    except OSError:
        pass  # No inode is left.
    yield Truth(
        holds=failing(stage, psycopg.errors.DiskFull, job, times=2),
        objects=(f"mount:{volume}",),
        remedy=lambda: shutil.rmtree(cache),
    )
