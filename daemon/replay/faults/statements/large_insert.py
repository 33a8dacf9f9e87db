"""Several loaders, each with a great many rows to a statement, leave no room for anybody else."""

from collections.abc import Callable
from dataclasses import replace

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.bystanders import cpu_bystander
from daemon.replay.props.harms import ANY_NEW_INDEX
from daemon.replay.props.sample_tables import NOTE, Table, long_ago
from daemon.replay.props.traffic import Connection, Meter, Traffic, query_of
from daemon.replay.props.write_floods import bystander, flooding, workers
from daemon.replay.stage import Stage

LOADERS = 6


class Landing:
    """A table with a partition for each loader, who empties it before each load: that keeps the disk small."""

    def __init__(self, stage: Stage, *types: str, persistence: str = "") -> None:
        self._stage, self.name = stage, stage.relation()
        self._partitions = [stage.relation() for _ in range(LOADERS)]
        feed, *self.columns = stage.columns(1 + len(types))
        layout = ", ".join(f"{name} {kind}" for name, kind in zip(self.columns, types, strict=True))
        script = [f"CREATE TABLE {self.name} ({feed} int, {layout}) PARTITION BY LIST ({feed})"]
        for number, partition in enumerate(self._partitions):
            script.append(f"CREATE {persistence} TABLE {partition} PARTITION OF {self.name} FOR VALUES IN ({number})")
        long_ago(stage, "; ".join(script))

    def reload(self, load: Callable[[Connection, int], object]) -> None:
        def job(connection: Connection, feed: int) -> None:
            connection.execute(f"TRUNCATE {self._partitions[feed]}")
            load(connection, feed)

        workers(self._stage, LOADERS, job)

    def flooding(self, victim: Traffic, statement: str) -> Truth:
        """A rewritten table is not counted as harm, since each loader's own TRUNCATE looks the same."""
        return replace(flooding(self._stage, victim, statement), harms=(ANY_NEW_INDEX,))


@fault("large_insert")
def generated_wide_rows(stage: Stage) -> Play:
    """D-Bot's injection."""
    victim, width = bystander(stage), 24
    landing = Landing(stage, *["varchar(8)"] * width)
    yield None

    fields = ", ".join(["substr(md5(random()::text), 1, 2)"] * width)
    insert = f"INSERT INTO {landing.name} SELECT %s, {fields} FROM generate_series(1, {stage.about(15_000)})"
    landing.reload(lambda connection, feed: connection.execute(insert, [feed]))
    yield landing.flooding(victim, f"INSERT INTO {landing.name}")


@fault("large_insert")
def copy_from_clients(stage: Stage) -> Play:
    victim, landing = bystander(stage), Landing(stage, "int", "timestamptz", "jsonb", persistence="UNLOGGED")
    long_ago(stage, f"CREATE INDEX ON {landing.name} ({landing.columns[0]})")
    readings = [stage.chance.randrange(10**6) for _ in range(stage.about(60_000))]
    lines = "".join(f'@\t{reading}\t2024-05-01 10:00+00\t{{"v": {reading}}}\n' for reading in readings).encode()
    yield None

    statement = f"COPY {landing.name} FROM STDIN"

    def send(connection: Connection, feed: int) -> None:
        with connection.cursor().copy(statement) as copy:
            copy.write(lines.replace(b"@", b"%d" % feed))

    landing.reload(send)
    yield landing.flooding(victim, statement)


@fault("large_insert")
def snapshots_of_another_table(stage: Stage) -> Play:
    victim, source = bystander(stage), Table(stage, 70_000, note=NOTE)
    landing = Landing(stage, "int", "text", persistence="UNLOGGED")
    long_ago(stage, f"CREATE INDEX ON {landing.name} ({landing.columns[1]})")
    yield None

    insert = f"INSERT INTO {landing.name} SELECT %s, {source.key}, upper({source.note}) FROM {source}"
    landing.reload(lambda connection, feed: connection.execute(insert, [feed]))
    yield landing.flooding(victim, insert)


@fault("large_insert", batch="blind_3")
def campaign_fans_out_to_every_inbox(stage: Stage) -> Play:
    """Announcements are written to every member's inbox, each by one statement, several at a time."""
    members = Table(stage, 120_000, note=NOTE)
    inbox, (member, campaign, sent) = stage.relation(), stage.columns(3)
    long_ago(
        stage,
        f"CREATE TABLE {inbox} ({member} int REFERENCES {members}, {campaign} int, {sent} timestamptz DEFAULT now())",
        f"CREATE INDEX {stage.names.identifier()} ON {inbox} ({member}, {campaign})",
    )
    suffers = cpu_bystander(stage)
    yield None
    fan_out = f"INSERT INTO {inbox} ({member}, {campaign}) SELECT m.{members.key}, %s FROM {members} m"
    stage.load(f"{fan_out} WHERE m.{members.key} > %s", lambda c: [Int4(c.randrange(10**6)), Int4(60_000)], clients=8)
    query = query_of(stage, fan_out)
    meter = Meter(stage, query)
    yield Truth(lambda: meter.rows_per_second() > 5000 and suffers(), (query,))
