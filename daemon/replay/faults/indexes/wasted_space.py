"""A B-tree index keeps its pages after most of its entries have gone."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX
from daemon.replay.props.sample_tables import Table, long_ago
from daemon.replay.props.traffic import Traffic, reads_over
from daemon.replay.stage import Stage, through_plan


@fault("wasted_space", settings={"random_page_cost": "1.1"}, cores=0.7)
def queue_index_left_sparse_by_a_backlog(stage: Stage) -> Play:
    """A backlog grew the partial index. It has been worked off, but a few open jobs keep most of the pages in use."""
    jobs = Table(stage, 190_000, token="text = repeat(md5(n::text), 6)", done="boolean = false")
    index = stage.names.identifier()
    long_ago(
        stage,
        f"CREATE INDEX {index} ON {jobs} ({jobs.token}) WHERE NOT {jobs.done}",
        f"UPDATE {jobs} SET {jobs.done} = true WHERE {jobs.key} % 20 > 0",
        f"VACUUM ANALYZE {jobs}",
    )
    yield None

    query = Traffic(stage, f"SELECT count(*) FROM {jobs} WHERE NOT {jobs.done}", pause=0.01).query()
    path = (*through_plan(query), jobs.artifact)
    yield Truth(reads_over(stage, query, 3000), (f"index:{stage.schema}.{index}",), path, (ANY_NEW_INDEX,))
