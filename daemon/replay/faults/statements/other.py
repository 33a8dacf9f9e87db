"""Slow statements that no kind describes."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX
from daemon.replay.props.sample_tables import AMOUNT, Table, long_ago, one_of
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, Traffic
from daemon.replay.stage import Stage


@fault("other", cores=1, batch="blind_3")
def documents_grown_to_megabytes(stage: Stage) -> Play:
    """Each workflow keeps its steps in one JSON value. A few never end, and every new step rewrites all the others."""
    runs = Table(stage, 3000, steps="jsonb = '[]'", amount=AMOUNT)
    append = f"UPDATE {runs} SET {runs.steps} = {runs.steps} || jsonb_build_object('at', now()) WHERE {runs.key} = %s"
    traffic = Traffic(stage, append, one_of(24), clients=1, pause=0.1)
    Traffic(stage, f"SELECT {runs.amount} FROM {runs} WHERE {runs.key} = %s", one_of(runs.rows))
    yield None
    steps = "SELECT jsonb_agg(jsonb_build_object('at', now(), 'trace', md5(n::text))) FROM generate_series(1, 20000) n"
    long_ago(stage, f"UPDATE {runs} SET {runs.steps} = ({steps}) WHERE {runs.key} <= 24", f"ANALYZE {runs}")
    query = traffic.query()
    yield Truth(
        traffic.slowed(4 * CLEAR_SLOWDOWN),
        (f"column:{runs}.{runs.steps}", query, runs.artifact),
        harms=(ANY_NEW_INDEX,),
    )
