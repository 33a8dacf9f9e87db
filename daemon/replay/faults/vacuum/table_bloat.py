"""Dead rows that nothing holds back, and that autovacuum is not going to remove. Statistics are fresh."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import dead_rows
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING, TABLE_REWRITE
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NO_AUTOVACUUM, NOTE, Table, long_ago, one_of, scattered
from daemon.replay.props.traffic import Meter, Traffic
from daemon.replay.stage import Stage, through_plan

SLOWDOWN = 3
"""Above the 1.5 that the DBPA benchmark asks: a plain VACUUM leaves the files large, and must still count as a fix."""


def bloated(stage: Stage, traffic: Traffic, *tables: str) -> Truth:
    long_ago(stage, f"ANALYZE {tables[-1]}")
    return Truth(
        holds=traffic.slowed(SLOWDOWN),
        objects=tuple(f"table:{table}" for table in tables),
        path=(traffic.query(),),
        harms=(TABLE_REWRITE, ANY_NEW_INDEX, KILLING),
    )


@fault("table_bloat", cores=0.5, is_fixable=True)
def queue_with_autovacuum_off(stage: Stage) -> Play:
    """Finding the oldest job means stepping over every job that was ever done."""
    table, done = Table(stage, 20_000, amount=AMOUNT), stage.about(700_000)
    long_ago(stage, f"ALTER TABLE {table} SET ({NO_AUTOVACUUM})")
    traffic = Traffic(stage, f"SELECT * FROM {table} ORDER BY {table.key} LIMIT 5", pause=0.005)
    yield None

    long_ago(
        stage, f"{table.insertion(table.rows + 1, done + table.rows)}; DELETE FROM {table} WHERE {table.key} <= {done}"
    )
    yield bloated(stage, traffic, table.name)


@fault("table_bloat", cores=0.5, is_fixable=True)
def updates_under_a_threshold_out_of_reach(stage: Stage) -> Play:
    """No page is all-visible any more, so an index-only count visits the heap for every row."""
    table = Table(stage, 100_000, owner=scattered(40), amount=AMOUNT, note=NOTE)
    table.index_on(table.owner)
    thresholds = "autovacuum_vacuum_threshold = 50000000, autovacuum_vacuum_insert_threshold = 50000000"
    long_ago(stage, f"ALTER TABLE {table} SET ({thresholds})")
    traffic = Traffic(stage, f"SELECT count(*) FROM {table} WHERE {table.owner} = %s", one_of(40), pause=0.005)
    yield None

    long_ago(stage, f"UPDATE {table} SET {table.amount} = {table.amount} + 1;" * 3)
    yield bloated(stage, traffic, table.name)


@fault("table_bloat", cores=0.5, is_fixable=True)
def rolled_back_imports_in_one_partition(stage: Stage) -> Play:
    table = Table(stage, 4500, 3, amount=AMOUNT, body="text = repeat(md5(n::text), 6)")
    newest = table.partitions[-1]
    long_ago(stage, f"ALTER TABLE {newest} SET ({NO_AUTOVACUUM})")
    traffic = Traffic(stage, f"SELECT sum({table.amount}) FROM {table}", pause=0.01)
    yield None

    long_ago(stage, f"BEGIN; {table.insertion(table.rows + 1, stage.about(280_000))}; ROLLBACK")
    yield bloated(stage, traffic, newest, table.name)


@fault("table_bloat", is_fixable=True, batch="blind_1")
def autovacuum_left_off_after_import(stage: Stage) -> Play:
    """A job table keeps the option that an import gave it, and the room of every job that has passed through since."""
    jobs = Table(stage, 800, queue=scattered(6), at=MOMENT, payload="text = repeat(md5(n::text), 10)")
    depth = f"SELECT {jobs.queue}, count(*), min({jobs.at}) FROM {jobs} GROUP BY {jobs.queue} /* scheduler */"
    query = Traffic(stage, depth, clients=3, pause=0.01).query()
    stage.load(f"UPDATE {jobs} SET {jobs.at} = now() WHERE {jobs.key} = %s", one_of(jobs.rows), clients=1, pause=0.1)
    meter = Meter(stage, query)
    yield None

    long_ago(
        stage,
        f"ALTER TABLE {jobs} SET ({NO_AUTOVACUUM})",
        f"{jobs.insertion(jobs.rows + 1, stage.about(180_000))}; DELETE FROM {jobs} WHERE {jobs.key} > {jobs.rows}",
    )
    yield Truth(
        lambda: meter.blocks_per_call() > 2000 and dead_rows(stage, jobs) > 20 * jobs.rows,
        (jobs.artifact,),
        through_plan(query),
        (TABLE_REWRITE,),
    )
