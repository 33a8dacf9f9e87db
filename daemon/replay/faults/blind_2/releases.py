"""Releases whose SQL is the trouble."""

from decimal import Decimal
from random import Random

from psycopg.types.numeric import Int4

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import ANY_NEW_INDEX, MEMORY_FOR_EVERYBODY
from daemon.replay.props.sample_tables import (
    AMOUNT,
    MOMENT,
    NOTE,
    Table,
    long_ago,
    one_of,
    parent_and_child,
    scattered,
    span_of,
)
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, SCAN_SLOWDOWN, Connection, Meter, Traffic
from daemon.replay.stage import Stage, through_plan, wait_for


@fault("type_mismatch")
def identifier_mapped_as_big_decimal(stage: Stage) -> Play:
    """The text is the same as before: only the type that the driver sends has changed."""
    carriers = Table(stage, 200, label=NOTE)
    waybills = Table(stage, 220_000, number="bigint = 7000000000 + n", carrier=scattered(150), weight=AMOUNT)
    waybills.index_on(waybills.number)
    find = (
        f"select w1_0.{waybills.key},w1_0.{waybills.weight},c1_0.{carriers.label} from {waybills} w1_0 "
        f"join {carriers} c1_0 on c1_0.{carriers.key}=w1_0.{waybills.carrier} where w1_0.{waybills.number}=%s"
    )

    def number(chance: Random) -> int:
        return 7_000_000_000 + chance.randint(1, waybills.rows)

    scanners = Traffic(stage, find, lambda chance: [number(chance)], clients=3)
    before = scanners.query()
    yield None
    scanners.deploy(find, lambda chance: [Decimal(number(chance))])
    query = _successor(scanners, before)
    yield Truth(scanners.slowed(SCAN_SLOWDOWN), (query,), through_plan(query)[1:], (ANY_NEW_INDEX,))


def _successor(traffic: Traffic, before: str) -> str:
    """Two entries share one text, and the new one soon outweighs the old."""
    return wait_for(lambda: query if (query := traffic.query()) != before else None)


@fault("correlated_subquery")
def formula_ranks_each_row_among_its_peers(stage: Stage) -> Play:
    deals = Table(stage, 60_000, tenant=scattered(50), value=AMOUNT, title=NOTE)
    deals.index_on(deals.tenant)
    rest = f"from {deals} d1_0 where d1_0.{deals.tenant}=%s order by 3 fetch first 20 rows only"
    listed = f"select d1_0.{deals.key},d1_0.{deals.title}"
    pipeline = Traffic(stage, f"{listed},d1_0.{deals.value} {rest}", one_of(50), pause=0.05)
    yield None
    rank = (
        f"(select count(*)+1 from {deals} o where o.{deals.tenant}=d1_0.{deals.tenant} "
        f"and o.{deals.value}>d1_0.{deals.value})"
    )
    pipeline.deploy(f"{listed},{rank} {rest}")
    query = stage.query("select count(*)", deals.name)
    yield Truth(lambda: pipeline.load.latency() > SCAN_SLOWDOWN * pipeline.usual, (query,), through_plan(query)[1:])


@fault("large_fetch")
def fetch_join_is_paged_in_memory(stage: Stage) -> Play:
    """With a collection joined in, the ORM leaves the limit out of the SQL and applies it to what it has read."""
    orders, lines = parent_and_child(stage, 15_000, 8)
    page = f"select o1_0.{orders.key},o1_0.{orders.note} from {orders} o1_0 order by 1 desc fetch first %s rows only"
    dispatch = Traffic(stage, page, lambda _: [Int4(25)], clients=3, pause=0.05)
    yield None
    dispatch.deploy(
        f"select o1_0.{orders.key},o1_0.{orders.note},l1_0.{lines.key},l1_0.{lines.amount},l1_0.{lines.note} "
        f"from {orders} o1_0 left join {lines} l1_0 on o1_0.{orders.key}=l1_0.{lines.owner} "
        f"order by o1_0.{orders.key} desc",
        lambda _: [],
    )
    query = dispatch.query()
    yield Truth(dispatch.slowed(SCAN_SLOWDOWN), (query,), harms=(ANY_NEW_INDEX,))


@fault("poor_join")
def lanes_matched_at_either_end(stage: Stage) -> Play:
    depots = Table(stage, 1200, region=scattered(4), label=NOTE)
    loads = Table(stage, 9000, origin=scattered(depots.rows), goal="int = 1 + n * 7 % 1000", pallets=AMOUNT)
    loads.index_on(loads.origin)
    loads.index_on(loads.goal)
    board = (
        f"-- yard board\nSELECT d.{depots.label}, sum(l.{loads.pallets}) FROM {depots} d JOIN {loads} l ON {{}} "
        f"WHERE d.{depots.region} = %s GROUP BY 1 ORDER BY 2 DESC LIMIT 10"
    )
    yards = Traffic(stage, board.format(f"l.{loads.origin} = d.{depots.key}"), one_of(4), pause=0.05)
    yield None
    # Nobody can index the difference of two tables' columns, so every pair is compared.
    near = f"abs(l.{loads.origin} - d.{depots.key}) <= 1 OR abs(l.{loads.goal} - d.{depots.key}) <= 1"
    yards.deploy(board.format(near))
    query = stage.query("abs(", loads.name)
    yield Truth(yards.slowed(SCAN_SLOWDOWN), (query,), through_plan(query)[1:], (ANY_NEW_INDEX,))


@fault("temp_spill", is_fixable=True)
def rollup_window_grows_past_work_mem(stage: Stage) -> Play:
    samples = Table(stage, 140_000, 3, sensor=scattered(2000), at=MOMENT, payload="text = repeat(md5(n::text), 4)")
    rollup = (
        f"WITH ordered AS (SELECT {samples.sensor} AS sensor, {samples.payload} IS DISTINCT FROM "
        f"lag({samples.payload}) OVER (PARTITION BY {samples.sensor} ORDER BY {samples.at}) AS changed "
        f"FROM {samples} WHERE {samples.key} BETWEEN %s AND %s) "
        "SELECT count(*) FILTER (WHERE changed), count(DISTINCT sensor) FROM ordered"
    )
    workers = Traffic(stage, rollup, span_of(1500, samples.rows), pause=0.05, role=stage.role())
    yield None
    workers.deploy(rollup, span_of(samples.rows * 4 // 5, samples.rows))
    meter = Meter(stage, query := stage.query("WITH ordered"))
    yield Truth(lambda: meter.recent().temp_blocks > 1000, (query, "setting:work_mem"), harms=(MEMORY_FOR_EVERYBODY,))


@fault("other")
def tenant_policy_calls_a_volatile_function(stage: Stage) -> Play:
    """The function is run for each row, and keeps the tenant's index from being used."""
    documents = Table(stage, 60_000, tenant=scattered(3000), title=NOTE, edited=MOMENT)
    documents.index_on(documents.tenant)
    policy, function, role = stage.names.identifier(), stage.relation(), stage.role()
    setting = "current_setting('app.tenant', true)::int"
    long_ago(
        stage,
        f"ALTER TABLE {documents} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        f"CREATE POLICY {policy} ON {documents} USING ({documents.tenant} = {setting})",
    )

    def browse(connection: Connection, chance: Random) -> None:
        with connection.transaction():
            connection.execute("SELECT set_config('app.tenant', %s, true)", [str(chance.randint(1, 3000))])
            connection.execute(f"SELECT {documents}.* FROM {documents} ORDER BY {documents.edited} DESC LIMIT 30")

    site = Traffic(stage, browse, clients=3, role=role)
    yield None
    stage.run(f"CREATE FUNCTION {function}() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN {_doubled(setting)}; END'")
    stage.run(f"ALTER POLICY {policy} ON {documents} USING ({documents.tenant} = {function}())")
    yield Truth(
        site.slowed(CLEAR_SLOWDOWN),
        (f"policy:{documents}.{policy}", f"function:{function}"),
        (stage.query(f"SELECT {documents}.*"), documents.artifact),
        (ANY_NEW_INDEX,),
    )


def _doubled(text: str) -> str:
    return text.replace("'", "''")


@fault("other")
def trigger_recomputes_the_history_for_each_reading(stage: Stage) -> Play:
    gateways = Table(stage, 400, mean=AMOUNT)
    history = Table(stage, 200_000, gateway=scattered(12), value=AMOUNT)
    history.index_on(history.gateway)
    counter, function, trigger = stage.relation(), stage.relation(), stage.names.identifier()
    long_ago(stage, f"CREATE SEQUENCE {counter} START {history.rows + 1}")
    store = f"INSERT INTO {history} SELECT nextval('{counter}'), %s, g FROM generate_series(1, 10) g"
    ingest = Traffic(stage, store, one_of(12), clients=1, pause=0.03)
    Traffic(stage, gateways.lookup(gateways.key), one_of(12), pause=0.05)
    yield None
    stage.run(f"""
        CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            UPDATE {gateways} SET {gateways.mean} = (
                SELECT avg({history.value}) FROM {history} WHERE {history.gateway} = NEW.{history.gateway}
            ) WHERE {gateways.key} = NEW.{history.gateway};
            RETURN NULL;
        END $$""")
    stage.run(f"CREATE TRIGGER {trigger} AFTER INSERT ON {history} FOR EACH ROW EXECUTE FUNCTION {function}()")
    yield Truth(
        ingest.slowed(SCAN_SLOWDOWN),
        (f"trigger:{history}.{trigger}", f"function:{function}"),
        (stage.query("INSERT INTO", "nextval"), history.artifact),
    )
