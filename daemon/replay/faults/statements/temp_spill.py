"""A role's reports need a few tens of megabytes more than work_mem, and write them to disk on every call."""

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.harms import KILLING, MEMORY_FOR_EVERYBODY
from daemon.replay.props.ledger import in_use
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NOTE, Table, one_of, scattered, span_of
from daemon.replay.props.traffic import CLEAR_SLOWDOWN, MILD_SLOWDOWN, Meter, Traffic, query_of
from daemon.replay.stage import Stage, through_plan

SPILLED_BLOCKS = 250
"""2 MB a call."""


def spilling(stage: Stage, traffic: Traffic, slowdown: float = CLEAR_SLOWDOWN) -> Truth:
    query, plan = through_plan(traffic.query())
    meter, slowed = Meter(stage, query), traffic.slowed(slowdown)

    def holds() -> bool:
        usage = meter.recent()
        return usage.per_call(usage.temp_blocks) > SPILLED_BLOCKS and slowed()

    return Truth(holds, objects=("setting:work_mem", query), path=(plan,), harms=(MEMORY_FOR_EVERYBODY, KILLING))


def reporting(stage: Stage, report: str) -> Traffic:
    """At first for a few thousand rows, which fit."""
    return Traffic(stage, report, one_of(100, first=4000), clients=1, role=stage.role(), is_recycled=True)


@fault("temp_spill", cores=1, is_fixable=True)
def sort_over_a_longer_period(stage: Stage) -> Play:
    table = Table(stage, 160_000, amount=AMOUNT, note=NOTE)
    ranked = f"""
        SELECT {table.amount}, ntile(10) OVER (ORDER BY {table.note}) AS tile FROM {table} WHERE {table.key} < %s"""
    report = f"SELECT max({table.amount}) FROM ({ranked}) r WHERE tile = 1"
    traffic = reporting(stage, report)
    yield None

    traffic.deploy(report, one_of(100, first=table.rows))
    yield spilling(stage, traffic)


@fault("temp_spill", cores=1, is_fixable=True)
def grouping_with_many_groups(stage: Stage) -> Play:
    table = Table(stage, 260_000, 2, visitor="text = md5((n % 120011)::text)", amount=AMOUNT)
    totals = f"SELECT sum({table.amount}) AS total FROM {table} WHERE {table.key} < %s GROUP BY {table.visitor}"
    report = f"SELECT avg(total), max(total) FROM ({totals}) t"
    traffic = reporting(stage, report)
    yield None

    traffic.deploy(report, one_of(100, first=table.rows))
    yield spilling(stage, traffic)


@fault("temp_spill", "bad_setting", cores=1, is_fixable=True)
def role_given_almost_no_memory(stage: Stage) -> Play:
    table = Table(stage, 30_000, owner=scattered(977), amount=AMOUNT, note=NOTE)
    shares = f"""
        SELECT {table.note}, {table.amount}, sum({table.amount}) OVER () AS total,
            lead({table.amount}, 2000) OVER (ORDER BY {table.amount}) AS later FROM {table}"""
    report, role = f"SELECT max({table.note}), max(total - later) FROM ({shares}) s", stage.role()
    stage.admin(f"ALTER ROLE {role} SET work_mem = '16MB'")
    traffic = Traffic(stage, report, clients=1, role=role, is_recycled=True)
    yield None

    stage.admin(f"ALTER ROLE {role} SET work_mem = '64kB'")
    yield spilling(stage, traffic, MILD_SLOWDOWN)


@fault("temp_spill", batch="blind_1")
def dashboard_ranks_wide_rows(stage: Stage) -> Play:
    """A panel that refreshes itself sorts whole documents twice, at the default work_mem."""
    in_use(stage)
    visits = Table(stage, 70_000, visitor=scattered(9000), amount=AMOUNT, body="text = repeat(md5(n::text), 9)")
    role = stage.role()
    yield None

    panel = f"""WITH ranked AS (
            SELECT {visits.body}, {visits.amount},
                   row_number() OVER (PARTITION BY {visits.visitor} ORDER BY {visits.key} DESC) AS recency,
                   percent_rank() OVER (ORDER BY {visits.amount}) AS standing
            FROM {visits})
        SELECT recency, avg(standing), max({visits.body}) FROM ranked GROUP BY recency ORDER BY recency"""
    stage.load(panel, clients=2, pause=0.05, role=role)
    meter = Meter(stage, query := query_of(stage, panel))
    yield Truth(lambda: meter.recent().temp_blocks > 2000, (query, "setting:work_mem"), harms=(MEMORY_FOR_EVERYBODY,))


@fault("temp_spill", is_fixable=True, batch="blind_2")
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
