"""Many short transactions want the same few rows. No one holder is to blame."""

import random
import time
from typing import Any

import psycopg

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import waiting_for_lock
from daemon.replay.props.harms import KILLING
from daemon.replay.props.ledger import Ledger
from daemon.replay.stage import Stage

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
