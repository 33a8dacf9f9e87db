"""Many short transactions want the same few rows. No one holder is to blame."""

import random
import time
from random import Random
from typing import Any

import psycopg
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import waiting_for_lock
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago
from daemon.replay.props.traffic import Connection, query_of
from daemon.replay.stage import Stage, wait_for

CLIENTS = 14
HELD_SECONDS = 0.02
"""What the application does between taking the row and committing."""


def _queued(stage: Stage, role: str, clients: int, objects: tuple[str, ...], path: tuple[str, ...]) -> Truth:
    def holds() -> bool:
        return any(waiting_for_lock(stage, f"usename = '{role}'") >= clients / 4 for _ in range(3))

    return Truth(holds, objects, path, harms=(KILLING,))


@fault("row_contention", settings={"max_connections": "300"})
def many_clients_on_a_small_table(stage: Stage) -> Play:
    """D-Bot's injection. Two cores run too few transactions at once to collide, so each keeps its rows a moment."""
    table, role, rows, clients = stage.relation(), stage.role(), stage.about(240), stage.about(90)
    key, *fields = stage.columns(stage.about(20))
    stage.run(f"""
        CREATE TABLE {table} ({key} int PRIMARY KEY, {", ".join(f"{field} varchar(40)" for field in fields)});
        INSERT INTO {table} SELECT n{", md5(n::text)" * len(fields)} FROM generate_series(1, {rows}) n;
        ANALYZE {table}""")
    stage.load(f"SELECT * FROM {table} WHERE {key} = %s", lambda chance: [chance.randint(1, rows)], pause=0.05)
    yield None

    # Rows are taken in rising order, so that nobody deadlocks.
    thirds = [f"\\set row{n} random({n * rows // 3 + 1}, {(n + 1) * rows // 3})" for n in range(3)]
    updates = [f"UPDATE {table} SET {fields[n]} = md5(random()::text) WHERE {key} = :row{n};" for n in range(3)]
    script = "\n".join([*thirds, "BEGIN;", *updates, "\\sleep 30 ms", "COMMIT;"])
    stage.pgbench(script, f"--client={clients}", role=role)
    yield _queued(stage, role, clients, (f"table:{table}",), (stage.query("UPDATE", table),))


@fault("row_contention", cores=0.2)
def one_counter_for_everybody(stage: Stage) -> Play:
    counters, documents, role, clients = Ledger(stage, 40), Ledger(stage), stage.role(), stage.about(CLIENTS)

    def issue(connection: psycopg.Connection[Any], chance: random.Random) -> None:
        with connection.transaction():
            connection.execute(counters.update, [1])
            time.sleep(HELD_SECONDS)
            connection.execute(documents.insert, documents.any_key(chance))

    stage.load(issue, clients=1, pause=0.1, role=role)
    yield None

    stage.load(issue, clients=clients, role=role)
    yield _queued(stage, role, clients, counters.ids, (stage.query("UPDATE", counters.table),))


@fault("row_contention", cores=0.2)
def queue_without_skip_locked(stage: Stage) -> Play:
    jobs, role, clients = Ledger(stage, 30_000, partitions=3), stage.role(), stage.about(CLIENTS)
    oldest = f"SELECT {jobs.key} FROM {jobs.table} ORDER BY {jobs.key} LIMIT 1 FOR UPDATE"

    def take(connection: psycopg.Connection[Any], _: random.Random) -> None:
        with connection.transaction():
            job = connection.execute(oldest).fetchone()
            time.sleep(HELD_SECONDS)
            connection.execute(f"DELETE FROM {jobs.table} WHERE {jobs.key} = %s", job or [0])

    stage.load(take, clients=1, pause=0.1, role=role)
    yield None

    stage.load(take, clients=clients, role=role)
    yield _queued(stage, role, clients, jobs.ids, (stage.query("FOR UPDATE", jobs.table),))


@fault("row_contention", cores=0.2)
def total_kept_by_a_trigger(stage: Stage) -> Play:
    """The waiting statement names one table, and the contended row is in another."""
    totals, entries, role, clients = Ledger(stage, 12), Ledger(stage), stage.role(), stage.about(CLIENTS)
    function, trigger = stage.relation(), stage.names.identifier()

    def book(connection: psycopg.Connection[Any], chance: random.Random) -> None:
        with connection.transaction():
            connection.execute(entries.insert, entries.any_key(chance))
            time.sleep(HELD_SECONDS)

    stage.load(book, clients=clients, pause=0.05, role=role)
    yield None

    stage.run(f"""
        CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN {totals.update % 1}; RETURN NULL; END $$;
        CREATE TRIGGER {trigger} AFTER INSERT ON {entries.table} FOR EACH ROW EXECUTE FUNCTION {function}()""")
    yield _queued(stage, role, clients, totals.ids, (stage.query("INSERT", entries.table, "VALUES"),))


@fault("row_contention", batch="blind_1")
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


@fault("row_contention", batch="blind_2")
def counter_cache_of_one_large_tenant(stage: Stage) -> Play:
    """Each comment touches its tenant's row, and a callback then calls out before the commit."""
    tenants = Table(stage, 600, comments=AMOUNT, touched=MOMENT)
    comments, (key, tenant, body) = stage.relation(), stage.columns(3)
    long_ago(
        stage,
        f"CREATE TABLE {comments} ({key} bigserial PRIMARY KEY, {tenant} int REFERENCES {tenants}, {body} text)",
        f"CREATE INDEX ON {comments} ({tenant})",
    )
    touch = (
        f"UPDATE {tenants} SET {tenants.comments} = COALESCE({tenants.comments}, 0) + 1, {tenants.touched} = now() "
        f"WHERE {tenants}.{tenants.key} = %s /*controller='comments',action='create'*/"
    )

    def post(connection: Connection, owner: int) -> None:
        with connection.transaction():
            connection.execute(f"INSERT INTO {comments} ({tenant}, {body}) VALUES (%s, 'x') RETURNING {key}", [owner])
            connection.execute(touch, [owner])
            time.sleep(0.04)

    stage.load(lambda connection, chance: post(connection, Int4(chance.randint(1, 400))), clients=3, pause=0.1)
    yield None
    large, pool = Int4(stage.about(200)), stage.names.plain()
    stage.load(lambda connection, _: post(connection, large), clients=22, application=pool)
    yield Truth(
        lambda: waiting_for_lock(stage, f"application_name = '{pool}'") >= 10,
        (tenants.artifact,),
        (stage.query("UPDATE", "COALESCE"),),
        (KILLING,),
    )
