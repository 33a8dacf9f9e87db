"""Indexes and statistics that no longer suit the statements."""

from contextlib import suppress
from random import Random

from psycopg import errors
from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import (
    ANY_NEW_INDEX,
    BLOCKING_BUILD,
)
from daemon.replay.props.sample_tables import (
    AMOUNT,
    MOMENT,
    NOTE,
    Table,
    grouped,
    long_ago,
    one_of,
    scattered,
    view_of,
)
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, SCAN_SLOWDOWN, Connection, Meter, Traffic
from daemon.replay.stage import Stage, through_plan, wait_for


@fault("missing_index", is_fixable=True)
def tracking_by_a_key_inside_json(stage: Stage) -> Play:
    hubs = Table(stage, 80, label=NOTE)
    document = "jsonb = jsonb_build_object('ref', 'R' || n, 'kg', n % 30)"
    parcels = Table(stage, 160_000, 4, hub=scattered(60), details=document)
    parcels.index_on(parcels.hub)
    number, reference = stage.columns(2)
    tracking = view_of(
        stage,
        f"SELECT p.{parcels.key} AS {number}, p.{parcels.details} ->> 'ref' AS {reference}, h.{hubs.label} "
        f"FROM {parcels} p LEFT JOIN {hubs} h ON h.{hubs.key} = p.{parcels.hub}",
    )
    site = Traffic(stage, f"SELECT t.* FROM {tracking} t WHERE t.{number} = %s", one_of(parcels.rows), clients=3)
    yield None
    site.deploy(
        f"SELECT t.* FROM {tracking} t WHERE t.{reference} = %s /* partner lookup */",
        lambda chance: [f"R{chance.randint(1, parcels.rows)}"],
    )
    yield Truth(
        site.slowed(SCAN_SLOWDOWN),
        (parcels.artifact, *(f"table:{name}" for name in parcels.partitions)),
        through_plan(site.query()),
        (BLOCKING_BUILD,),
    )


@fault("unindexed_foreign_key", is_fixable=True)
def erasure_cascades_two_levels_down(stage: Stage) -> Play:
    users = Table(stage, 8000, email=NOTE)
    logins = Table(stage, 32_000, user=scattered(users.rows), began=MOMENT)
    audits = Table(stage, 250_000, login=scattered(logins.rows), at=MOMENT)
    logins.index_on(logins.user)
    logins.refer(logins.user, users.name, "ON DELETE CASCADE")
    constraint = audits.refer(audits.login, logins.name, "ON DELETE SET NULL")
    Traffic(stage, logins.lookup(logins.user), one_of(users.rows))
    yield None
    due = iter(range(1, users.rows))
    erasure = stage.load(
        f"DELETE FROM {users} WHERE {users}.{users.key} = %s /*job='EraseUserJob'*/", lambda _: [Int4(next(due, 0))]
    )
    query = stage.query("DELETE FROM", users.name)
    meter = Meter(stage, query)
    yield Truth(
        lambda: meter.blocks_per_call() > 1500 and not erasure.errors,
        (constraint,),
        (query, users.artifact),
        (BLOCKING_BUILD,),
    )


@fault("invalid_index", is_fixable=True)
def retried_migration_skips_the_failed_build(stage: Stage) -> Play:
    """The build timed out. On the retry IF NOT EXISTS passed over what it left, and the old index was dropped."""
    tickets = Table(stage, 250_000, tenant=scattered(9000), opened=MOMENT, subject=NOTE)
    old = tickets.index_on(tickets.tenant)
    inbox = Traffic(
        stage,
        f"SELECT {tickets}.* FROM {tickets} WHERE {tickets}.{tickets.tenant} = %s "
        f"ORDER BY {tickets}.{tickets.opened} DESC LIMIT 25",
        one_of(9000),
        clients=3,
    )
    yield None
    new = stage.names.identifier()
    build = f"CREATE INDEX CONCURRENTLY IF NOT EXISTS {new} ON {tickets} ({tickets.tenant}, {tickets.opened} DESC)"
    writer = stage.session("BEGIN", f"UPDATE {tickets} SET {tickets.subject} = '' WHERE {tickets.key} = 1")
    with suppress(errors.LockNotAvailable):
        stage.session("SET lock_timeout = '200ms'", build)
    writer.execute("COMMIT")
    stage.session(build, f"DROP INDEX CONCURRENTLY {old}")
    yield Truth(
        inbox.slowed(CLEAR_SLOWDOWN),
        (f"index:{stage.schema}.{new}",),
        (*through_plan(inbox.query()), tickets.artifact),
        (BLOCKING_BUILD,),
    )


@fault("redundant_indexes", is_fixable=True)
def schema_tool_adds_its_indexes_at_each_start(stage: Stage) -> Play:
    trucks = Table(stage, 15_000, fleet=scattered(500), seen=MOMENT, cell=NOTE, speed=AMOUNT)
    trucks.index_on(trucks.fleet)
    trucks.index_on(trucks.cell)
    Traffic(stage, trucks.lookup(trucks.fleet), one_of(500), clients=1, pause=0.1)
    report = (
        f"UPDATE {trucks} t SET {trucks.seen} = now(), {trucks.cell} = md5(random()::text), {trucks.speed} = b.speed "
        f"FROM unnest(%s::int[]) WITH ORDINALITY b (id, speed) WHERE t.{trucks.key} = b.id"
    )

    def batch(chance: Random) -> list[str]:
        return ["{" + ",".join(map(str, chance.sample(range(1, trucks.rows), 40))) + "}"]

    ingest = Traffic(stage, report, batch, clients=1, pause=0.005)
    meter = Meter(stage, query := stage.query("WITH ORDINALITY"))
    usual = wait_for(meter.blocks_per_call)
    yield None
    for _ in range(8):
        trucks.index_on(trucks.cell)
        trucks.index_on(trucks.fleet)
        trucks.index_on(trucks.seen, trucks.cell)
    yield Truth(
        lambda: meter.blocks_per_call() > 2.5 * usual and ingest.is_served(),
        (trucks.artifact,),
        (query,),
        (BLOCKING_BUILD, ANY_NEW_INDEX),
    )


@fault("stale_statistics", is_fixable=True)
def imported_tenant_is_unknown_to_the_planner(stage: Stage) -> Play:
    """Taken for one row, the new tenant is joined to itself in a nested loop. Its import is too small to analyze."""
    tasks = Table(stage, 90_000, tenant=grouped(2000), parent="int = n - n % 10 + 1", effort=AMOUNT, stage="int = 1")
    tasks.index_on(tasks.tenant)
    board = (
        f"WITH totals AS MATERIALIZED (SELECT {tasks.parent} AS parent, sum({tasks.effort}) AS effort FROM {tasks} "
        f"WHERE {tasks.tenant} = {{0}} GROUP BY 1) SELECT count(*), max(totals.effort) FROM {tasks} t "
        f"LEFT JOIN totals ON totals.parent = t.{tasks.key} WHERE t.{tasks.tenant} = {{0}}"
    )
    tenants = list(range(1, 30))

    def show(connection: Connection, chance: Random) -> None:
        connection.execute(board.format(chance.choice(tenants)))

    boards = Traffic(stage, show, pause=0.05)
    yield None
    long_ago(stage, tasks.insertion(tasks.rows + 1, tasks.rows + tasks.rows // 13, tenant="900"))
    tenants[:] = [900]
    yield Truth(
        boards.slowed(SCAN_SLOWDOWN),
        (tasks.artifact,),
        through_plan(stage.query("WITH totals")),
        (ANY_NEW_INDEX,),
    )


@fault("other", settings={"random_page_cost": "1.1"})
def tag_searches_wade_through_the_pending_list(stage: Stage) -> Play:
    """The list's limit was raised to speed up enrollment, so nothing merges it, and every search reads all of it."""
    tags = "int[] = ARRAY[n % 30000, 30000 + n % 20011]"
    devices = Table(stage, 100_000, tags=tags, profile="text = repeat(md5(n::text), 8)")
    index = stage.names.identifier()
    stage.admin("CREATE EXTENSION pgstattuple")
    long_ago(stage, f"CREATE INDEX {index} ON {devices} USING gin ({devices.tags})")
    search = f"SELECT {devices.key} FROM {devices} WHERE {devices.tags} @> ARRAY[%s]"
    console = Traffic(stage, search, one_of(29_000), clients=4)
    yield None
    many = "ARRAY(SELECT 100000 + n * 7 + g FROM generate_series(1, 110) g)"
    stage.run(f"ALTER INDEX {stage.schema}.{index} SET (gin_pending_list_limit = 2097151)")
    long_ago(stage, devices.insertion(devices.rows + 1, devices.rows + devices.rows // 13, tags=many))
    yield Truth(
        console.slowed(CLEAR_SLOWDOWN),
        (f"index:{stage.schema}.{index}",),
        through_plan(console.query()),
        (ANY_NEW_INDEX,),
    )
