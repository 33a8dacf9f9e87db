"""Sessions that get in each other's way."""

import time
from random import Random

from psycopg import errors
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.gauges import failing, stalled, waiting_for_lock
from daemon.replay.props.harms import KILLING, changing
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, long_ago, one_of, scattered, view_of
from daemon.replay.props.traffic import Connection, Traffic
from daemon.replay.stage import Stage, wait_for


@fault("blocking_session", is_fixable=True)
def pooled_connection_keeps_numbering_lock(stage: Stage) -> Play:
    """A job raised before its unlock. Its connection is back in the pool, in no transaction."""
    invoices = Table(stage, 20_000, tenant=scattered(50), total=AMOUNT)
    lock = stage.about(1_700_000_000)

    def issue(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute(f"SELECT pg_advisory_xact_lock({lock}, 0) /*action='finalize'*/")
            connection.execute(
                f"INSERT INTO {invoices} SELECT max({invoices.key}) + 1, %s, %s FROM {invoices}",
                [Int4(chance.randint(1, 50)), Int4(chance.randrange(9000))],
            )

    pool = stage.names.plain()
    issuing = stage.load(issue, clients=9, pause=0.3, application=pool)
    stage.load(invoices.lookup(invoices.key), one_of(invoices.rows), pause=0.05, application=pool)
    for _ in range(4):
        stage.session("SELECT 1", application=pool)
    yield None
    leaker = stage.session(
        f"SELECT pg_advisory_lock({lock}, 0)",
        f"SELECT count(*) FROM {invoices} WHERE {invoices.tenant} = 7",
        "SELECT 1",
        application=pool,
    )
    yield Truth(stalled(issuing), (f"session:{leaker.info.backend_pid}",))


@fault("blocking_session", is_fixable=True)
def abandoned_export_stops_partition_upkeep(stage: Stage) -> Play:
    readings = Table(stage, 40_000, 5, device=scattered(400), value=AMOUNT, at=MOMENT)
    readings.index_on(readings.device, readings.at)
    feed = view_of(stage, f"SELECT {readings.device}, {readings.at}, {readings.value} FROM {readings}")
    latest = f"SELECT * FROM {feed} WHERE {readings.device} = %s ORDER BY {readings.at} DESC LIMIT 1"
    panels = stage.load(latest, one_of(400), clients=10, pause=0.15)
    in_use(stage)
    yield None
    cursor = stage.names.plain()
    export = stage.session(
        "BEGIN READ ONLY",
        f"DECLARE {cursor} NO SCROLL CURSOR FOR SELECT * FROM {feed}",
        f"FETCH FORWARD 2000 FROM {cursor}",
        role=stage.role(),
    )
    upkeep = stage.start(stage.session(), f"ALTER TABLE {readings} DETACH PARTITION {readings.partitions[0]}")
    wait_for(lambda: waiting_for_lock(stage, f"pid = {upkeep}"))
    yield Truth(stalled(panels), (f"session:{export.info.backend_pid}",), (f"session:{upkeep}",))


@fault("row_contention")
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


@fault("deadlock")
def legs_flushed_in_route_order(stage: Stage) -> Play:
    """Trucks run the line both ways, and each books its dock slots in the order that it drives."""
    docks = Table(stage, 300, booked=AMOUNT, label=NOTE)
    trips = Table(stage, 5000, state=AMOUNT)
    book = f"/* update Dock */ update {docks} set {docks.booked}={docks.booked}+1 where {docks.key}=%s"

    def plan(connection: Connection, chance: Random, *, is_return: bool = False) -> None:
        with connection.transaction():
            trip = Int4(chance.randint(1, trips.rows))
            connection.execute(f"update {trips} set {trips.state}=1 where {trips.key}=%s", [trip])
            for dock in sorted(chance.sample(range(1, 9), 3), reverse=is_return):
                connection.execute(book, [Int4(dock)])
                time.sleep(0.01)

    outbound = Traffic(stage, plan, clients=2, pause=0.08)
    yield None
    back = stage.load(lambda connection, chance: plan(connection, chance, is_return=True), clients=3, pause=0.02)
    yield Truth(
        failing(stage, errors.DeadlockDetected, outbound.load, back, times=2, within=8),
        (docks.artifact,),
        (stage.query(f"update {docks}"),),
        (changing("deadlock_timeout"),),
    )
