"""How the operational faults measure their own effect."""

import threading
from collections import deque
from collections.abc import Callable

import psycopg

from daemon.replay.props.sample_tables import Table
from daemon.replay.servers.cluster import Cluster
from daemon.replay.servers.load import Load
from daemon.replay.stage import Stage

SAMPLE_SECONDS = 0.25
STALL_SECONDS = 2
"""Far more than a busy machine adds to a statement that touches one row."""


def rising(stage: Stage, counter: Callable[[], int], *, by: int, within: float) -> Callable[[], bool]:
    """Whether a counter rose in the last `within` seconds. It is sampled, so it matters not how often one asks."""
    samples = deque([counter()], maxlen=round(within / SAMPLE_SECONDS))
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(SAMPLE_SECONDS):
            samples.append(counter())

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    stage.callback(thread.join)
    stage.callback(ended.set)
    return lambda: samples[-1] - samples[0] >= by


def failing(
    stage: Stage, error: type[psycopg.Error], *loads: Load, times: int = 5, within: float = 3
) -> Callable[[], bool]:
    def count() -> int:
        return sum(isinstance(met, error) for load in loads for met in list(load.errors))

    return rising(stage, count, by=times, within=within)


def stalled(load: Load) -> Callable[[], bool]:
    return lambda: load.latency() > STALL_SECONDS


def waiting_for_lock(stage: Stage, condition: str) -> int:
    """How many of the sessions that meet a condition on pg_stat_activity."""
    return int(stage.admin(f"SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND {condition}"))


def times_logged(cluster: Cluster, phrase: str) -> int:
    return sum(file.read_bytes().count(phrase.encode()) for file in (cluster.data_dir / "log").glob("*.log"))


def dead_rows(stage: Stage, table: Table) -> int:
    return int(stage.admin(f"SELECT n_dead_tup FROM pg_stat_user_tables WHERE relid = '{table}'::regclass"))
