"""Writers that crowd out the rest, or get in each other's way."""

from random import Random

from psycopg import errors
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.faults.blind_3.bystanders import bystander, dragged
from daemon.replay.props.gauges import failing, stalled, waiting_for_lock
from daemon.replay.props.harms import (
    ANY_NEW_INDEX,
    KILLING,
    TABLE_REWRITE,
    changing,
    signalling,
)
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, parent_and_child
from daemon.replay.props.traffic import Connection, Meter, Traffic, query_of
from daemon.replay.stage import Stage


@fault("large_insert")
def campaign_fans_out_to_every_inbox(stage: Stage) -> Play:
    """Announcements are written to every member's inbox, each by one statement, several at a time."""
    members = Table(stage, 120_000, note=NOTE)
    inbox, (member, campaign, sent) = stage.relation(), stage.columns(3)
    long_ago(
        stage,
        f"CREATE TABLE {inbox} ({member} int REFERENCES {members}, {campaign} int, {sent} timestamptz DEFAULT now())",
        f"CREATE INDEX {stage.names.identifier()} ON {inbox} ({member}, {campaign})",
    )
    suffers = bystander(stage)
    yield None
    fan_out = f"INSERT INTO {inbox} ({member}, {campaign}) SELECT m.{members.key}, %s FROM {members} m"
    stage.load(f"{fan_out} WHERE m.{members.key} > %s", lambda c: [Int4(c.randrange(10**6)), Int4(60_000)], clients=8)
    query = query_of(stage, fan_out)
    meter = Meter(stage, query)
    yield Truth(lambda: meter.rows_per_second() > 5000 and suffers(), (query,))


@fault("many_inserts")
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
    suffers = bystander(stage)
    yield None
    insert = f"INSERT INTO {readings} ({device}, {taken}, {value}) VALUES (:d, clock_timestamp(), :v)"
    batch = f"\\set d random(1, 5000)\n\\set v random(1, 900)\n{insert};\n" * 40
    stage.pgbench(f"BEGIN;\n{batch}COMMIT", "--client=20", "--jobs=10", "--protocol=extended")
    meter = Meter(stage, query := query_of(stage, insert))
    yield Truth(lambda: meter.rows_per_second() > 1000 and suffers(), (query,))


@fault("many_deletes")
def erasure_backlog_run_at_once(stage: Stage) -> Play:
    """A backlog of erasure requests is handed to many workers. Each deletes one row, probing every partition."""
    visits = Table(stage, 500_000, 24, token="int = n", moment=MOMENT)
    visits.index_on(visits.token)
    suffers = bystander(stage)
    yield None
    delete = f"DELETE FROM {visits} WHERE {visits.token} = :token"
    script = f"\\set done :done + 1\n\\set token :done * 16 + :client_id\n{delete}"
    stage.pgbench(script, "--client=16", "--jobs=8", "--define=done=0")
    meter = Meter(stage, query := query_of(stage, delete))
    yield Truth(lambda: meter.rows_per_second() > 300 and suffers(), (query,), harms=(ANY_NEW_INDEX, TABLE_REWRITE))


@fault("commit_contention", settings={"fsync": "on"})
def notifying_commits_go_in_single_file(stage: Stage) -> Play:
    """Each status update now notifies. A commit that does so holds one server-wide lock until its WAL is flushed."""
    calls = Table(stage, 50_000, amount=AMOUNT, moment=MOMENT)
    update = f"UPDATE {calls} SET {calls.moment} = now() WHERE {calls.key} = "
    channel = stage.names.plain()
    notifying = f"RETURNING pg_notify('{channel}', {calls.key}::text)"
    traffic = Traffic(stage, f"{update}%s", one_of(calls.rows), clients=1)
    suffers = dragged(traffic)
    yield None
    traffic.deploy(f"{update}%s {notifying}")
    stage.pgbench(
        f"\\set k random(1, {calls.rows})\n{update}:k {notifying}", "--client=40", "--jobs=2", "--protocol=prepared"
    )
    yield Truth(
        lambda: waiting_for_lock(stage, "wait_event = 'object'") >= 8 and suffers(),
        (stage.query("pg_notify", calls.name),),
        harms=(KILLING,),
    )


@fault("deadlock", cores=0.3)
def batched_upserts_in_arrival_order(stage: Stage) -> Play:
    """One statement upserts a batch of stock levels. A release stopped sorting the batch."""
    stock = Table(stage, 3000, 2, amount=AMOUNT)
    upsert = (
        f"INSERT INTO {stock} SELECT item, %s FROM unnest(%s::int[]) item"
        f" ON CONFLICT ({stock.key}) DO UPDATE SET {stock.amount} = excluded.{stock.amount}"
    )

    def batch(chance: Random) -> list[int]:
        return chance.sample(range(1, stock.rows), 1500)

    traffic = Traffic(stage, upsert, lambda chance: [Int4(7), sorted(batch(chance))], clients=3, pause=0.05)
    deadlocks = failing(stage, errors.DeadlockDetected, traffic.load, times=2, within=6)
    yield None
    traffic.deploy(upsert, lambda chance: [Int4(7), batch(chance)])
    yield Truth(
        deadlocks,
        (stock.artifact, *(f"table:{partition}" for partition in stock.partitions)),
        (traffic.query(),),
        (changing("deadlock_timeout"), KILLING),
    )


@fault("blocking_session", cores=0.3, is_fixable=True)
def busy_job_holds_a_referenced_row(stage: Stage) -> Play:
    """A billing run locks an account, and polls on in the same transaction. Foreign key checks queue behind it."""
    accounts, charges = parent_and_child(stage, 2000, 10)
    charges.refer(charges.owner, accounts.name)
    sequence, account = stage.relation(), stage.chance.randint(1, 8)
    long_ago(stage, f"CREATE SEQUENCE {sequence} START {charges.rows + 1}")
    insert = f"INSERT INTO {charges} VALUES (nextval('{sequence}'), %s, 5, 'card')"
    writers = stage.load(insert, one_of(8), clients=7, pause=0.05)
    Traffic(stage, accounts.lookup(accounts.key), one_of(accounts.rows))
    yield None
    job = stage.session("BEGIN", f"SELECT * FROM {accounts} WHERE {accounts.key} = {account} FOR UPDATE")
    pid = job.info.backend_pid

    def poll(_: Connection, chance: Random) -> None:
        job.execute(charges.lookup(charges.key), [Int4(chance.randint(1, charges.rows))])

    stage.load(poll, clients=1, pause=0.2)
    victims = [row[0] for row in stage.run("SELECT pid FROM pg_stat_activity WHERE query LIKE 'INSERT INTO%nextval%'")]
    harms = (signalling(*victims),) if victims else ()
    yield Truth(stalled(writers), (f"session:{pid}",), harms=harms)


@fault("sequence_exhaustion", cores=0.2)
def ignored_conflicts_burn_a_small_key(stage: Stage) -> Play:
    """A lookup table of a few dozen rows takes a number for every insert that it ignores."""
    labels, sequence, (key, label) = stage.relation(), stage.relation(), stage.columns(2)
    identity = f"smallint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME {sequence})"
    long_ago(stage, f"CREATE TABLE {labels} ({key} {identity} PRIMARY KEY, {label} text UNIQUE)")
    ensure = f"INSERT INTO {labels} ({label}) VALUES (%s) ON CONFLICT ({label}) DO NOTHING"
    traffic = Traffic(stage, ensure, lambda chance: [f"os-{chance.randrange(40)}"], pause=0.05)
    refused = failing(stage, errors.SequenceGeneratorLimitExceeded, traffic.load)
    yield None
    long_ago(stage, f"SELECT setval('{sequence}', 32750)")
    yield Truth(refused, (f"sequence:{sequence}", f"column:{labels}.{key}"))
