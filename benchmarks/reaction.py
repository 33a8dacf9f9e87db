"""How long from a lock queue's onset to a named blocker, and how long a diagnosis takes. Run: make benchmark"""

import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.servers.cluster import Cluster, free_port
from daemon.service.runtime import Runtime
from tests import faults
from tests.harness import PROGRAM, Database, configure, diagnose, http_with_token, wait_for

RUNS = 5


def onset_to_blocker(cluster: Cluster, state_dir: Path) -> float:
    """The real command, with default rules and no outside alert."""
    address = f"127.0.0.1:{free_port()}"
    with Database(cluster, "shop") as db:
        command = [*PROGRAM, "run", "--dsn", db.dsn, "--state-dir", str(state_dir), "--listen", address]
        service = db.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        db.callback(service.terminate)
        next(line for line in service.stderr or () if "Watching" in line)

        def blamed() -> list[str]:
            incidents = http_with_token(f"http://{address}", state_dir, "/api/v1/incidents")[1]["incidents"]
            return [cause["object"] for incident in incidents for cause in incident["causes"]]

        onset = time.monotonic()
        holder = faults.lock_queue(db).holder_pid
        wait_for(lambda: f"session:{holder}" in blamed())
        return time.monotonic() - onset


def diagnosis_seconds(cluster: Cluster, state_dir: Path, fault_name: str) -> float:
    """From the recorded window to the stored causes, while the fault's load goes on."""
    with (
        Database(cluster, "shop") as db,
        closing(Runtime(configure(db, state_dir), None, threading.Event())) as runtime,
    ):
        getattr(faults, fault_name)(db)
        incident = diagnose(runtime, watch=5)
        if not incident.causes:
            raise SystemExit(f"{fault_name} was not found, so its time means nothing.")
        return float(incident.diagnosis_seconds)


def report(name: str, seconds: list[float]) -> None:
    print(f"{name}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s of {len(seconds)} runs")


def main() -> None:
    with Cluster(postgres_bin(print), {"autovacuum": "off"}) as cluster, tempfile.TemporaryDirectory() as folder:
        report("Onset to a named blocker", [onset_to_blocker(cluster, Path(folder, str(n))) for n in range(RUNS)])
        for fault in ("lock_queue", "missing_index", "stale_statistics"):
            times = [diagnosis_seconds(cluster, Path(folder, f"{fault}{n}"), fault) for n in range(RUNS)]
            report(f"Diagnosis of {fault}", times)


if __name__ == "__main__":
    main()
