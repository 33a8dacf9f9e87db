"""A B-tree index keeps its pages after most of its entries have gone."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX
from daemon.replay.props.sample_tables import Table, long_ago, one_of
from daemon.replay.props.traffic import Traffic, reads_over
from daemon.replay.stage import Stage, through_plan


@fault("wasted_space", cores=0.7)
def index_left_sparse_by_a_purge(stage: Stage) -> Play:
    """The purge took the oldest rows, which lay together in the table and were spread all over the index."""
    tokens = Table(stage, 150_000, token="text = repeat(md5(n::text), 6)")
    index = tokens.index_on(tokens.token)
    purge = f"DELETE FROM {tokens} WHERE {tokens.key} > {tokens.rows // 25}"
    long_ago(stage, purge, f"VACUUM ANALYZE {tokens}")
    page = f"SELECT max({tokens.token}) FROM (SELECT {tokens.token} FROM {tokens} ORDER BY 1 LIMIT %s) page"
    yield None

    query = Traffic(stage, page, one_of(100, first=400), pause=0.001).query()
    path = (*through_plan(query), tokens.artifact)
    yield Truth(reads_over(stage, query, 200), (f"index:{index}",), path, (ANY_NEW_INDEX,))
