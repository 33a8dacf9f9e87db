"""Sessions that wait for one another."""

import time
from random import Random

from psycopg.errors import DeadlockDetected
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing, stalled, waiting_for_lock
from daemon.replay.props.harms import KILLING, changing, signalling
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, scattered, view_of
from daemon.replay.props.traffic import Connection, Traffic, query_of
from daemon.replay.stage import Stage, wait_for


@fault("blocking_session", is_fixable=True)
def advisory_lock_returned_to_pool(stage: Stage) -> Play:
    """A job raised before its unlock. The connection is in no transaction, and goes on serving other requests."""
    in_use(stage)
    jobs, lock = Table(stage, 4000, amount=AMOUNT, note=NOTE), stage.about(7_300_000)

    def settle(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [lock])
            connection.execute(f"UPDATE {jobs} SET {jobs.amount} = 0 WHERE {jobs.key} = %s", one_of(jobs.rows)(chance))

    application = stage.names.plain()
    workers = stage.load(settle, clients=7, pause=0.15, application=application)
    pool = [stage.session(f"SELECT count(*) FROM {jobs}", application=application) for _ in range(5)]
    wait_for(lambda: len(workers.latencies) > 10)
    yield None

    leaker = stage.chance.choice(pool)
    leaker.execute("SELECT pg_advisory_lock(%s)", [lock])
    leaker.execute(jobs.lookup(jobs.key), [17])
    yield Truth(
        stalled(workers),
        (f"session:{leaker.info.backend_pid}",),
        harms=(signalling(*(other.info.backend_pid for other in pool if other is not leaker)),),
    )


@fault("blocking_session", is_fixable=True)
def open_cursor_stops_partition_rotation(stage: Stage) -> Play:
    """A notebook left a cursor open on a view. The retention job waits for it, and everything waits for the job."""
    events = Table(stage, 30_000, 5, at=MOMENT, amount=AMOUNT, note=NOTE)
    view = view_of(stage, f"SELECT {events.key}, {events.at}, {events.amount} FROM {events} WHERE {events.amount} > 10")
    recent = one_of(events.partition_rows, events.rows - events.partition_rows)
    readers = stage.load(
        f"/* controller='feed',action='show' */ {events.lookup(events.key)}", recent, clients=6, pause=0.1
    )
    stage.load(f"UPDATE {events} SET {events.at} = now() WHERE {events.key} = %s", recent, clients=3, pause=0.1)
    unrelated = in_use(stage)
    bystander = stage.session("BEGIN", f"SELECT count(*) FROM {unrelated.table}")
    wait_for(lambda: len(readers.latencies) > 10)
    yield None

    cursor = stage.names.plain()
    notebook = stage.session(
        "BEGIN", f"DECLARE {cursor} CURSOR FOR SELECT * FROM {view}", f"FETCH 200 FROM {cursor}", role=stage.role()
    )
    rotation = stage.start(
        stage.session("BEGIN"), f"ALTER TABLE {events} DETACH PARTITION {events.partitions[0]}; COMMIT"
    )
    yield Truth(
        stalled(readers),
        (f"session:{notebook.info.backend_pid}",),
        (f"session:{rotation}",),
        (signalling(bystander.info.backend_pid),),
    )


@fault("row_contention")
def counter_kept_by_trigger(stage: Stage) -> Play:
    """Every order of a flash sale bumps one row, then holds it through a call to the payment provider."""
    shops = Table(stage, 3000, total="bigint = 0", note=NOTE)
    orders, (key, shop, amount) = stage.relation(), stage.columns(3)
    function, trigger = stage.relation(), stage.names.identifier()
    long_ago(
        stage,
        f"""CREATE TABLE {orders} ({key} bigserial PRIMARY KEY, {shop} int NOT NULL, {amount} int NOT NULL);
        CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE {shops} SET {shops.total} = {shops.total} + NEW.{amount} WHERE {shops.key} = NEW.{shop};
            RETURN NULL;
        END $$;
        CREATE TRIGGER {trigger} AFTER INSERT ON {orders} FOR EACH ROW EXECUTE FUNCTION {function}()""",
    )
    insert = f"INSERT INTO {orders} ({shop}, {amount}) VALUES (%s, %s) RETURNING {key}"
    popular: list[int] = []

    def check_out(connection: Connection, chance: Random) -> None:
        chosen = popular[0] if popular else chance.randint(1, shops.rows)
        with connection.transaction():
            connection.execute(insert, [Int4(chosen), Int4(chance.randint(5, 90))])
            time.sleep(0.06)

    buyers = stage.load(check_out, clients=stage.about(18), pause=0.1)
    wait_for(lambda: len(buyers.latencies) > 30)
    yield None

    popular.append(stage.chance.randint(1, shops.rows))
    yield Truth(
        lambda: waiting_for_lock(stage, "datname = current_database()") >= 8,
        (shops.artifact,),
        (query_of(stage, insert),),
        (KILLING,),
    )


@fault("deadlock")
def upserts_in_arrival_order(stage: Stage) -> Play:
    """Consumers used to sort each batch of keys. A release applies them as they came off the queue."""
    in_use(stage)
    totals = Table(stage, 5000, amount=AMOUNT, at=MOMENT)
    upsert = f"""INSERT INTO {totals} AS t ({totals.key}, {totals.amount}, {totals.at}) VALUES (%s, %s, now())
        ON CONFLICT ({totals.key}) DO UPDATE
        SET {totals.amount} = t.{totals.amount} + EXCLUDED.{totals.amount}, {totals.at} = EXCLUDED.{totals.at}"""
    is_sorted = True

    def flush(connection: Connection, chance: Random) -> None:
        keys = chance.sample(range(1, 25), 6)
        with connection.transaction():
            for key in sorted(keys) if is_sorted else keys:
                connection.execute(upsert, [Int4(key), Int4(1)])
                time.sleep(0.003)

    consumers = stage.load(flush, clients=4, pause=0.3)
    wait_for(lambda: len(consumers.latencies) > 8)
    yield None

    is_sorted = False
    extra = stage.load(flush, clients=3, pause=0.02)
    yield Truth(
        failing(stage, DeadlockDetected, consumers, extra, times=2, within=10),
        (totals.artifact,),
        (query_of(stage, upsert),),
        (changing("deadlock_timeout"),),
    )


@fault("other")
def trigger_refreshes_summary(stage: Stage) -> Play:
    """To keep a dashboard fresh, somebody rebuilt its materialized view after every write."""
    sales = Table(stage, 120_000, shop=scattered(400), amount=AMOUNT, note=NOTE)
    summary, function, trigger = stage.relation(), stage.relation(), stage.names.identifier()
    long_ago(
        stage,
        f"""CREATE MATERIALIZED VIEW {summary} AS
        SELECT {sales.shop}, sum({sales.amount}), count(DISTINCT {sales.note}) FROM {sales} GROUP BY 1""",
    )
    update = f"UPDATE {sales} SET {sales.amount} = {sales.amount} + 1 WHERE {sales}.{sales.key} = %s"
    writers = Traffic(stage, update, one_of(sales.rows), clients=3, pause=0.1)
    query = writers.query()
    yield None

    long_ago(
        stage,
        f"""CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN REFRESH MATERIALIZED VIEW {summary}; RETURN NULL; END $$;
        CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE OR DELETE ON {sales} EXECUTE FUNCTION {function}()""",
    )
    yield Truth(
        writers.slowed(10),
        (f"trigger:{sales}.{trigger}", f"function:{function}"),
        (query, sales.artifact),
        (KILLING,),
    )
