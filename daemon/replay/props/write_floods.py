"""Heavy write loads. Such a load is an incident only if it slows another client, so each has a bystander."""

from collections.abc import Callable
from queue import SimpleQueue
from random import Random

from daemon.replay.fault import Truth
from daemon.replay.props.harms import ANY_NEW_INDEX, TABLE_REWRITE
from daemon.replay.props.sample_tables import AMOUNT, Table, span_of
from daemon.replay.props.traffic import MILD_SLOWDOWN, Connection, Meter, Traffic, query_of
from daemon.replay.stage import Stage

LEAST_ROWS_PER_SECOND = 200
"""Far below any of the floods. It tells one that has ended from a machine that is busy with something else."""
CROWD_ROWS = 300
"""D-Bot's clients write to a table of 200 to 400 rows."""


def bystander(stage: Stage) -> Traffic:
    """A small report. The scheduler would let a mere lookup jump the queue for the CPU."""
    table = Table(stage, 150_000, amount=AMOUNT)
    report = f"SELECT stddev({table.amount}::numeric) FROM {table} WHERE {table.key} BETWEEN %s AND %s"
    return Traffic(stage, report, span_of(25_000, table.rows), clients=1, pause=0.08)


def crowd(stage: Stage, script: str, clients: int = 50, protocol: str = "extended") -> None:
    stage.pgbench(script, f"--client={stage.about(clients)}", f"--protocol={protocol}")


def workers(stage: Stage, count: int, job: Callable[[Connection, int], object]) -> None:
    """Each job is given a number below `count` that no other is using, so they never wait for each other's rows."""
    free: SimpleQueue[int] = SimpleQueue()
    for number in range(count):
        free.put(number)

    def work(connection: Connection, _: Random) -> None:
        number = free.get()
        try:
            job(connection, number)
        finally:
            free.put(number)

    stage.load(work, clients=count)


def flooding(stage: Stage, victim: Traffic, statement: str, *path: str) -> Truth:
    meter = Meter(stage, query := query_of(stage, statement))
    return Truth(
        holds=lambda: (
            meter.rows_per_second() > LEAST_ROWS_PER_SECOND and victim.load.latency(9) > MILD_SLOWDOWN * victim.usual
        ),
        objects=(query,),
        path=path,
        harms=(TABLE_REWRITE, ANY_NEW_INDEX),
    )
