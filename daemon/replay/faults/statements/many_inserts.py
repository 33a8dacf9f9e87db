"""A crowd of clients inserts a row at a time. Commits are cheap here: it is the statements that use up the server."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.bystanders import cpu_bystander
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, scattered
from daemon.replay.props.traffic import Meter, query_of
from daemon.replay.props.write_floods import CROWD_ROWS, bystander, crowd, flooding
from daemon.replay.stage import Stage


def insertion_into(stage: Stage, table: Table, *values: str) -> str:
    sequence = stage.relation()
    long_ago(stage, f"CREATE SEQUENCE {sequence} START {table.rows + 1} OWNED BY {table}.{table.key}")
    long_ago(stage, f"ALTER TABLE {table} ALTER {table.key} SET DEFAULT nextval('{sequence}')")
    return f"INSERT INTO {table} VALUES (DEFAULT, {', '.join(values)})"


@fault("many_inserts", "commit_contention")
def crowd_on_a_small_table(stage: Stage) -> Play:
    """D-Bot's injection. Each row is committed on its own."""
    victim, table = bystander(stage), Table(stage, CROWD_ROWS, first=NOTE, second=NOTE, created=MOMENT)
    insert = insertion_into(stage, table, *["substr(md5(random()::text), 1, 8)"] * 2, "now()")
    yield None

    crowd(stage, insert, clients=56, protocol="simple")
    yield flooding(stage, victim, insert)


@fault("many_inserts")
def import_row_by_row_in_transactions(stage: Stage) -> Play:
    victim, owners = bystander(stage), Table(stage, 50_000, note=NOTE)
    table = Table(stage, 20_000, owner=scattered(owners.rows), amount=AMOUNT)
    table.index_on(table.owner)
    table.refer(table.owner, owners.name)
    insert = insertion_into(stage, table, ":owner", ":amount")
    yield None

    row = f"\\set owner random(1, {owners.rows})\n\\set amount random(1, 9999)\n{insert};\n"
    # One pgbench could not feed them fast enough to keep them running.
    for _ in range(2):
        crowd(stage, f"BEGIN;\n{row * 100}COMMIT;", clients=10)
    yield flooding(stage, victim, insert)


@fault("many_inserts", "commit_contention")
def events_into_partitions(stage: Stage) -> Play:
    """Each row is committed on its own, so the crowd really does queue for the WAL flush."""
    victim, table = bystander(stage), Table(stage, 40_000, 8, created=MOMENT, body="jsonb = to_jsonb(n)")
    insert = insertion_into(stage, table, "clock_timestamp()", "jsonb_build_object('v', :reading::int)")
    yield None

    crowd(stage, f"\\set reading random(1, 500)\n{insert} RETURNING {table.key}", clients=36)
    yield flooding(stage, victim, insert)


@fault("many_inserts", batch="blind_3")
def consumer_replays_a_topic_row_by_row(stage: Stage) -> Play:
    """A sink's offsets were reset. It commits in batches, but sends each reading as a statement of its own."""
    readings, (device, taken, value) = stage.relation(), stage.columns(3)
    layout = f"{device} int, {taken} timestamptz, {value} int"
    script = [f"CREATE TABLE {readings} ({layout}) PARTITION BY HASH ({device})"]
    script += [
        f"CREATE TABLE {stage.relation()} PARTITION OF {readings} FOR VALUES WITH (MODULUS 4, REMAINDER {remainder})"
        for remainder in range(4)
    ]
    long_ago(stage, *script, f"CREATE INDEX ON {readings} ({device}, {taken})")
    suffers = cpu_bystander(stage)
    yield None
    insert = f"INSERT INTO {readings} ({device}, {taken}, {value}) VALUES (:d, clock_timestamp(), :v)"
    batch = f"\\set d random(1, 5000)\n\\set v random(1, 900)\n{insert};\n" * 40
    stage.pgbench(f"BEGIN;\n{batch}COMMIT", "--client=20", "--jobs=10", "--protocol=extended")
    meter = Meter(stage, query := query_of(stage, insert))
    yield Truth(lambda: meter.rows_per_second() > 1000 and suffers(), (query,))
