"""Unrelated clients, which show whether a load elsewhere on the server does harm."""

import statistics
from collections import deque
from collections.abc import Callable
from pathlib import Path
from random import Random

from daemon.replay.props.sample_tables import AMOUNT, Table, span_of
from daemon.replay.props.traffic import MILD_SLOWDOWN, Connection, Traffic
from daemon.replay.stage import Stage

AVERAGED_CALLS = 40


def dragged(traffic: Traffic) -> Callable[[], bool]:
    """Uses the mean, since a queue for the CPU delays some calls a lot and others not at all."""
    return lambda: statistics.fmean(traffic.load.latencies[-AVERAGED_CALLS:]) > MILD_SLOWDOWN * traffic.usual


def cpu_bystander(stage: Stage, clients: int = 1, pause: float = 0.05) -> Callable[[], bool]:
    """Starts a well-indexed summary page, and returns the test of whether it suffers.

    That sets its backends' time in the kernel's run queue against their time on a processor. It needs no usual latency,
    which a busy machine would have spoiled.
    """
    sales = Table(stage, 100_000, amount=AMOUNT)
    summary = f"SELECT avg({sales.amount}), max({sales.amount}) FROM {sales} WHERE {sales.key} BETWEEN %s AND %s"
    span = span_of(25_000, sales.rows)
    calls: deque[tuple[int, int]] = deque(maxlen=AVERAGED_CALLS * clients)

    def page(connection: Connection, chance: Random) -> None:
        ran, queued = _scheduled(connection)
        connection.execute(summary, span(chance))
        ran_since, queued_since = _scheduled(connection)
        calls.append((ran_since - ran, queued_since - queued))

    def suffers() -> bool:
        ran, queued = map(sum, zip(*calls.copy(), strict=True))
        return bool(ran + queued > MILD_SLOWDOWN * ran)

    Traffic(stage, page, clients=clients, pause=pause)
    return suffers


def _scheduled(connection: Connection) -> tuple[int, int]:
    """Nanoseconds that the backend has run, and has waited to run."""
    try:
        ran, queued, _ = Path(f"/proc/{connection.info.backend_pid}/schedstat").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0, 0  # It was ended, as the client's next statement will find.
    return int(ran), int(queued)
