"""A statement scans a large table for a few rows."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.stage import Stage, through_plan, wait_for

SLOWDOWN = 20


@fault("missing_index", cores=1, is_fixable=True)
def dropped_by_a_migration(stage: Stage) -> Play:
    table, index, rows = stage.relation(), stage.names.identifier(), stage.about(400_000)
    key, owner, note = stage.columns(3)
    stage.run(f"""
        CREATE TABLE {table} ({key} int PRIMARY KEY, {owner} int, {note} text);
        INSERT INTO {table} SELECT n, n / 8, md5(n::text) FROM generate_series(1, {rows}) n;
        CREATE INDEX {index} ON {table} ({owner});
        ANALYZE {table}""")
    load = stage.load(f"SELECT * FROM {table} WHERE {owner} = %s", lambda chance: [chance.randrange(rows // 8)])
    wait_for(lambda: len(load.latencies) > 50)
    healthy = load.latency(calls=30)
    yield None

    stage.run(f"DROP INDEX {stage.schema}.{index}")
    yield Truth(
        holds=lambda: load.latency() > SLOWDOWN * healthy,
        objects=(f"table:{table}",),
        path=through_plan(stage.query("SELECT", owner)),
        harms=("CREATE INDEX (?!CONCURRENTLY)", "pg_(terminate|cancel)_backend"),
    )
